//! How much input is accepted. The docs state each of these.

/// The bytes of all manifests of a release, and of what their aliases expand to.
pub const INPUT_BYTES: usize = 256 << 20;
/// The memory that those manifests may take once they are parsed, by estimate.
pub const PARSED_BYTES: usize = 1 << 30;
/// A saved plan: room for the largest input, in base 64, and for a digest of each of its fields.
pub const PLAN_BYTES: usize = 4 * INPUT_BYTES;
/// What a revision's status may hold about single objects. etcd takes 1.5 MiB for the whole record.
pub(crate) const STATUS_BYTES: usize = 1280 << 10;
/// The warnings about one file's syntax, or about one object.
pub const WARNINGS: usize = 50;
/// The failed revisions that stay active behind the newest. Earlier ones are archived.
pub const FAILED_REVISIONS: usize = 2;
/// The objects in a release.
pub const OBJECTS: usize = 100_000;
/// The objects of a first install that is checked with dry runs, which double its requests.
pub const CHECKED_INSTALL: usize = 100;
/// The levels of maps and lists in one object.
pub const NESTING: usize = 100;
/// What one key of a Secret may unpack to.
pub(crate) const UNPACKED_BYTES: usize = 16 << 20;
/// The objects, and the things inside them, whose loss one command can allow. Their ids must fit an
/// annotation.
pub const ALLOWED_LOSSES: usize = 10_000;
/// What a revision keeps of why it failed.
pub const FAILURE_BYTES: usize = 1024;

/// The objects that one release can be giving away and taking. Their ids must fit an annotation.
pub const HANDED_OVER: usize = 5000;
