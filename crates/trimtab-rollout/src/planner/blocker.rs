//! The ways in which an object can hold up its phase.

/// What keeps an object from counting as ready, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    /// The object's write has not had its turn.
    Unwritten,
    NotReady,
    /// The write is being tried again, or is paused.
    Retrying,
    Unknown,
    Precondition,
    /// The write would lose data, and that has not been allowed.
    Loss,
    Failed,
    Collision,
    Invalid,
}
