//! Who has denied a write, and which objects that verdict rests on.

use serde_json::Value;

use super::Rank;
use crate::{
    json::Fields,
    key::{GroupKind, Key},
};

/// The admission control that has denied a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial<'a> {
    /// A ValidatingAdmissionPolicy.
    Policy {
        policy: &'a str,
        binding: &'a str,
    },
    /// An admission webhook, with its answer. Policy engines name the policy there.
    Webhook(&'a str),
    PodSecurity,
}

impl<'a> Denial<'a> {
    pub fn in_message(message: &'a str) -> Option<Self> {
        let by_policy = || {
            let (policy, rest) = message
                .split_once("ValidatingAdmissionPolicy '")?
                .1
                .split_once("' with binding '")?;
            Some(Self::Policy { policy, binding: rest.split_once("' denied request")?.0 })
        };
        let by_webhook = || Some(Self::Webhook(message.split_once("denied the request")?.1));
        by_policy()
            .or_else(by_webhook)
            .or(message.contains("violates PodSecurity").then_some(Self::PodSecurity))
    }

    /// Whether a change to `other` may change the verdict on `denied`. `policy` and `binding` are
    /// the live objects that the denial names, or null.
    pub fn rests_on(self, other: &Key, denied: &Key, policy: &Value, binding: &Value) -> bool {
        let rules = super::of(other.kind());
        let is_parameter = || {
            let reference = binding.at("spec.paramRef");
            let namespace = reference["namespace"].as_str().or(denied.namespace());
            GroupKind::of(policy.at("spec.paramKind")) == *other.kind()
                && reference["name"].as_str().is_none_or(|name| name == other.name())
                && other.namespace().is_none_or(|own| Some(own) == namespace)
        };
        let is_its_namespace = denied.namespace().map(super::namespace).as_ref() == Some(other);
        is_its_namespace
            || match self {
                Self::Policy { policy, binding } => {
                    rules.rank == Rank::Interceptor && [policy, binding].contains(&other.name())
                        || is_parameter()
                }
                Self::Webhook(answer) => {
                    let mut words = answer.split(|character: char| {
                        !character.is_alphanumeric() && !"-.".contains(character)
                    });
                    !rules.built_in && words.any(|word| word.trim_end_matches('.') == other.name())
                }
                Self::PodSecurity => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denial_rests_on_its_policy_its_parameters_and_the_namespace() {
        let key =
            |group, kind, namespace, name| Key::new(GroupKind::new(group, kind), namespace, name);
        let web = key("apps", "Deployment", Some("shop"), "web");
        let policy = json!({"spec": {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}});
        let binding = json!({"spec": {"paramRef": {"name": "limits"}}});
        let by_policy = r#"deployments.apps "web" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"#;
        let by_webhook = r#"admission webhook "gate.example.org" denied the request: [few-replicas] web has too many"#;
        for (message, other, expected) in [
            (by_policy, key("", "ConfigMap", Some("shop"), "limits"), true),
            (by_policy, key("", "ConfigMap", Some("shop"), "web"), false),
            (by_policy, key("", "ConfigMap", Some("other"), "limits"), false),
            (by_policy, key("", "Secret", Some("shop"), "limits"), false),
            (
                by_policy,
                key("admissionregistration.k8s.io", "ValidatingAdmissionPolicy", None, "p"),
                true,
            ),
            (by_webhook, key("example.org", "Limit", None, "few-replicas"), true),
            (by_webhook, key("example.org", "Limit", None, "few"), false),
            (by_webhook, key("", "ConfigMap", Some("shop"), "web"), false),
            ("violates PodSecurity", key("", "Namespace", None, "shop"), true),
            ("violates PodSecurity", key("", "Namespace", None, "other"), false),
        ] {
            let denial = Denial::in_message(message).unwrap();
            assert_eq!(
                denial.rests_on(&other, &web, &policy, &binding),
                expected,
                "{denial:?} {other}"
            );
        }
    }
}
