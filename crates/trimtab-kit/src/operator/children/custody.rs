//! Which children outlive their resource. It does no I/O.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use trimtab_object::{
    controls::GUARD,
    json::Fields,
    key::Key,
    kinds::{self, Contains},
    manifest::{self, KeepMark},
    names::control,
};
use trimtab_plan::Action;

/// An annotation on a Secret: the children whose data it may open, separated by commas. It keeps the
/// Secret once those have gone, and their claims have stayed.
pub(super) const KEPT_FOR: &str = "trimtab.dev/kept-for";

/// Why a child is not deleted along with its resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stay {
    /// It is never deleted.
    Marked,
    /// It holds data. It is pruned if that loss is allowed.
    Data,
    /// It is a Secret that may open the data of the children with these ids.
    Opens(BTreeSet<String>),
}

impl Stay {
    /// The value of [`KEPT_FOR`].
    pub(super) fn kept_for(&self) -> Option<String> {
        let Self::Opens(holders) = self else { return None };
        Some(Vec::from_iter(holders.iter().map(String::as_str)).join(","))
    }
}

/// What is known of one child. Either object may be missing.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) key: &'a Key,
    pub(super) wanted: Option<&'a Value>,
    pub(super) live: Option<&'a Value>,
}

/// Whether a manifest, or a live object, says that it is not to be deleted. A policy that cannot be
/// read was not meant to allow that.
pub(super) fn is_marked(key: &Key, object: &Value) -> bool {
    !KeepMark::on(object).is_empty()
        || object.annotation(control::SHARED).is_some_and(|value| value.trim() != "false")
        || !manifest::policy(object).is_ok_and(|policy| policy.allows(Action::Delete))
        || (kinds::of(key.kind()).permanent)(key.name())
}

fn is_disposable(object: &Value) -> bool {
    object.annotation(GUARD) == Some("off")
}

impl<'a> Member<'a> {
    fn objects(self) -> impl Iterator<Item = &'a Value> {
        self.wanted.into_iter().chain(self.live)
    }

    pub(super) fn is_disposable(self) -> bool {
        self.objects().any(is_disposable)
    }

    /// A live workload keeps its Secrets until it has itself been marked as disposable.
    fn secrets(self, candidates: &[&Key]) -> Vec<Key> {
        let wanted = self.wanted.filter(|_| !self.is_disposable());
        let objects = wanted.into_iter().chain(self.live.filter(|live| !is_disposable(live)));
        objects
            .flat_map(|object| kinds::secrets_of_data(self.key.kind(), object, candidates))
            .collect()
    }
}

/// Why each of one resource's children stays, if it does.
pub(super) fn stays(members: &[Member<'_>], guards_data: bool) -> Vec<Option<Stay>> {
    let is_secret = |key: &&Key| kinds::of(key.kind()).secret_field.is_some();
    let secrets = Vec::from_iter(members.iter().map(|member| member.key).filter(is_secret));
    let mut holders = HashMap::<Key, BTreeSet<String>>::new();
    for member in members.iter().filter(|_| !secrets.is_empty()) {
        for secret in member.secrets(&secrets) {
            holders.entry(secret).or_default().insert(member.key.id());
        }
    }
    // A workload that is still there speaks for itself.
    let has_gone = |id: &&str| {
        !id.is_empty()
            && !members.iter().any(|member| member.live.is_some() && member.key.id() == *id)
    };
    let stay = |member: &Member<'_>| {
        let rules = kinds::of(member.key.kind());
        let recorded = member.live.and_then(|live| live.annotation(KEPT_FOR)).unwrap_or_default();
        let mut opens = holders.get(member.key).cloned().unwrap_or_default();
        opens.extend(recorded.split(',').filter(has_gone).map(str::to_owned));
        if member.objects().any(|object| is_marked(member.key, object)) {
            Some(Stay::Marked)
        } else if !guards_data || member.is_disposable() {
            None
        } else if rules.contains == Contains::Data || member.objects().any(rules.deletes_claims) {
            Some(Stay::Data)
        } else {
            (!opens.is_empty()).then_some(Stay::Opens(opens))
        }
    };
    members.iter().map(stay).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_object::key::GroupKind;

    use super::*;

    fn set(secret: &str, annotations: Value) -> Value {
        let pod = json!({"volumes": [{"name": "login", "secret": {"secretName": secret}}]});
        let spec = json!({"template": {"spec": pod}, "volumeClaimTemplates": [{}]});
        json!({"metadata": {"namespace": "shop", "annotations": annotations}, "spec": spec})
    }

    #[test]
    fn a_secret_stays_while_a_workload_with_claims_uses_it_and_after_that_workload_has_gone() {
        let workload = Key::new(GroupKind::new("apps", "StatefulSet"), Some("shop"), "db");
        let secret = Key::new(GroupKind::new("", "Secret"), Some("shop"), "login");
        let (uses, other) = (set("login", json!({})), set("other", json!({})));
        let disposable = set("login", json!({GUARD: "off"}));
        let (plain, recorded) =
            (json!({}), json!({"metadata": {"annotations": {KEPT_FOR: workload.id()}}}));
        for (row, (wanted, live, live_secret, guards_data, expected)) in [
            (Some(&uses), None, &plain, true, true),
            (Some(&other), Some(&uses), &plain, true, true),
            (Some(&disposable), Some(&uses), &plain, true, true),
            (None, None, &recorded, true, true),
            (None, None, &plain, true, false),
            (Some(&other), Some(&other), &recorded, true, false),
            (Some(&uses), Some(&disposable), &recorded, true, false),
            (Some(&uses), Some(&uses), &recorded, false, false),
        ]
        .into_iter()
        .enumerate()
        {
            let members = [
                Member { key: &secret, wanted: None, live: Some(live_secret) },
                Member { key: &workload, wanted, live },
            ];
            let expected = expected.then(|| Stay::Opens([workload.id()].into()));
            assert_eq!(stays(&members, guards_data), [expected, None], "row {row}");
        }
    }
}
