//! The parts of trimtab's custom resources that say something of one object: probes, and accounts.

#![expect(unreachable_pub, reason = "KubeSchema declares a copy of each type inside a function")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A ServiceAccount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Account {
    /// Its namespace.
    // A namespaced record may leave it out.
    #[serde(default)]
    #[schemars(!default, length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

impl Account {
    /// Its name as a user.
    #[doc(hidden)]
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl std::str::FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| {
                    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte)
                })
        };
        let parts =
            text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

/// Assertions that the selected objects must pass.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Probe {
    /// Which objects the probe judges.
    pub selector: ProbeSelector,
    /// What must hold. All must.
    #[schemars(length(min = 1, max = 20))]
    pub assertions: Vec<Assertion>,
}

/// Selects objects by kind, or by the labels of their manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.groupKind) == (self.type == 'GroupKind') && has(self.label) == (self.type == 'Label')")
    .message("set the one field that type names: groupKind or label"))]
#[non_exhaustive]
pub struct ProbeSelector {
    /// Which of the other fields is set.
    #[serde(rename = "type")]
    pub type_: SelectorType,
    /// The kind to select.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_kind: Option<KindSelector>,
    /// The labels to select.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<LabelSelector>,
}

/// How a probe selects objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each names a field of the selector")]
#[non_exhaustive]
pub enum SelectorType {
    GroupKind,
    Label,
}

/// A kind, in any version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KindSelector {
    /// The API group. It is empty or absent for the core group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind, such as Deployment.
    pub kind: String,
}

/// One thing that must be true of a live object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
// One rule for all four would exceed the API server's budget for a rule.
#[x_kube(validation = Rule::new("has(self.conditionEqual) || self.type != 'ConditionEqual'").message("set conditionEqual, which type names"))]
#[x_kube(validation = Rule::new("has(self.fieldsEqual) || self.type != 'FieldsEqual'").message("set fieldsEqual, which type names"))]
#[x_kube(validation = Rule::new("has(self.fieldValue) || self.type != 'FieldValue'").message("set fieldValue, which type names"))]
#[x_kube(validation = Rule::new("has(self.cel) || self.type != 'CEL'").message("set cel, which type names"))]
#[non_exhaustive]
pub struct Assertion {
    /// Which of the other fields is set.
    #[serde(rename = "type")]
    pub type_: AssertionType,
    /// A status condition has a given status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition_equal: Option<ConditionEqual>,
    /// Two fields exist and are equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields_equal: Option<FieldsEqual>,
    /// A field has a given value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_value: Option<FieldValue>,
    /// A CEL expression is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cel: Option<Cel>,
}

/// What an assertion checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each names a field of the assertion")]
#[non_exhaustive]
pub enum AssertionType {
    ConditionEqual,
    FieldsEqual,
    FieldValue,
    #[serde(rename = "CEL")]
    Cel,
}

/// A status condition has a given status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConditionEqual {
    /// The condition's type, such as Available.
    #[serde(rename = "type")]
    pub type_: String,
    /// The status that it must have, such as "True".
    pub status: String,
}

/// Two fields exist and are equal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FieldsEqual {
    /// A field's path, such as status.replicas.
    pub field_a: String,
    /// Another field's path.
    pub field_b: String,
}

/// A field has a given value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FieldValue {
    /// The field's path, such as status.phase.
    pub field_path: String,
    /// The value. A number or a boolean is compared as it is written.
    pub value: String,
}

/// A CEL expression is true.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cel {
    /// The expression. `self` is the live object.
    #[schemars(length(min = 1, max = 1024))]
    pub expression: String,
    /// What to report while it is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
