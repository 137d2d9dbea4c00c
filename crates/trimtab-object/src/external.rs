//! The annotations by which a resource remembers the outside thing that it stands for.

/// The annotation that holds the thing's name.
pub const EXTERNAL_NAME: &str = "trimtab.dev/external-name";
/// The annotation that holds the time of a create whose result is not recorded yet.
pub const CREATE_PENDING: &str = "trimtab.dev/create-pending";
/// The annotation that holds the time of the last create, a space, and the name that it gave.
pub const LAST_CREATED: &str = "trimtab.dev/last-created";
/// The annotation that names the Secret for what a create returned, until that is stored.
pub const SECRET_PENDING: &str = "trimtab.dev/secret-pending";
