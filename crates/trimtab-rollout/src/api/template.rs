//! What a revision holds: phases of objects, and the probes that gate them.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The objects of a revision, and how they are rolled out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RevisionContent {
    /// The namespace of namespaced objects that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub default_namespace: Option<String>,
    /// What to do with an object that exists and is not the group's. The default is Prevent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_protection: Option<CollisionProtection>,
    /// The account as which every object is read and written, and every bundle is fetched. The
    /// revision may then name Secrets only in the account's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<Account>,
    /// When objects count as ready. They replace the built-in rules for the objects that they select.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub progression_probes: Option<Vec<Probe>>,
    /// The phases, in order. Each is written once those before it are ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a.name == b.name))")
        .message("give each phase a name of its own"))]
    pub phases: Option<Arc<[Phase]>>,
}

/// A ServiceAccount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Account {
    /// Its namespace.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

impl Account {
    /// Its name as a user.
    pub(crate) fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl std::str::FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |it: &str| {
            !it.is_empty()
                && it
                    .bytes()
                    .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"-.".contains(&it))
        };
        let parts =
            text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl RevisionContent {
    /// The namespace of its bundles.
    pub(crate) fn home(&self) -> &str {
        self.service_account.as_ref().map_or(crate::SYSTEM_NAMESPACE, |it| &it.namespace)
    }

    pub(crate) fn phases(&self) -> &[Phase] {
        self.phases.as_deref().unwrap_or_default()
    }

    /// The namespace and name of each Secret that the phases name.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.phases().iter().flat_map(|phase| {
            let refs = phase.objects.iter().flatten().filter_map(|entry| entry.reference.as_ref());
            let bundles = phase.bundles.iter().flatten().map(BundleRef::secret);
            refs.map(ObjectRef::secret).chain(bundles)
        })
    }
}

/// What to do with an object that exists and is not the group's. Prevent leaves it and reports.
/// IfNoController adopts it unless a controller or another group owns it. None takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a schema has no place for the description of a value")]
#[non_exhaustive]
pub enum CollisionProtection {
    #[default]
    Prevent,
    IfNoController,
    None,
}

/// Objects that are written together, and must all be ready before the next phase starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Phase {
    /// A DNS label, unique in the revision.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Overrides the revision's collisionProtection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_protection: Option<CollisionProtection>,
    /// Single objects, inline or in Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub objects: Option<Vec<Entry>>,
    /// Secrets that hold many objects each, as the command line writes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub bundles: Option<Vec<BundleRef>>,
}

/// One object, with its own settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.object) != has(self.ref)").message("set either object or ref"))]
#[non_exhaustive]
pub struct Entry {
    /// The manifest itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_resource")]
    pub object: Option<Value>,
    /// A key of a Secret that holds the manifest as JSON, gzipped or not.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<ObjectRef>,
    /// Overrides the phase's and the revision's collisionProtection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_protection: Option<CollisionProtection>,
    /// When this object counts as ready, together with the probes that select it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub assertions: Option<Vec<Assertion>>,
}

fn embedded_resource(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-embedded-resource": true,
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

/// A key of an immutable Secret of type trimtab.dev/bundle or olm.operatorframework.io/object-data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectRef {
    /// The Secret's namespace. The default is trimtab-system.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key in the Secret's data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl ObjectRef {
    pub(crate) fn secret(&self) -> (&str, &str) {
        (self.namespace.as_deref().unwrap_or(crate::SYSTEM_NAMESPACE), &self.name)
    }
}

/// An immutable Secret of type trimtab.dev/bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BundleRef {
    /// The Secret's namespace. The default is trimtab-system.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl BundleRef {
    pub(crate) fn secret(&self) -> (&str, &str) {
        (self.namespace.as_deref().unwrap_or(crate::SYSTEM_NAMESPACE), &self.name)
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
