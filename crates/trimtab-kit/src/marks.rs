//! The annotations by which a resource remembers the outside thing that it stands for.

/// The annotation that holds the thing's name.
pub const EXTERNAL_NAME: &str = "trimtab.dev/external-name";
/// The annotation that holds the time of a create whose result is not recorded yet.
pub const CREATE_PENDING: &str = "trimtab.dev/create-pending";
