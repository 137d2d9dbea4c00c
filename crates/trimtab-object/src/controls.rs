//! The annotations by which people limit what a controller may do to a resource.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

/// The annotation that holds a [`Policy`](trimtab_plan::Policy).
pub const MANAGEMENT_POLICY: &str = "trimtab.dev/management-policy";
/// The annotation that holds a [`DeletionPolicy`].
pub const DELETION_POLICY: &str = "trimtab.dev/deletion-policy";
/// The annotation that holds a [`Pause`].
pub const PAUSED: &str = "trimtab.dev/paused";

/// The annotation whose every new value asks for a reconcile at once.
pub const RECONCILE: &str = "trimtab.dev/reconcile";

/// The annotation that lists, with commas between them, the ids of the losses of data that may happen.
pub const ALLOW_DESTROY: &str = "trimtab.dev/allow-destroy";

/// The annotation that, with the value `off`, says that data is disposable.
pub const GUARD: &str = "trimtab.dev/guard";

/// The annotation of Krateo's controllers that means the same as this one of ours. It is read where
/// ours is absent, so that a resource which moves over is as safe as it was.
pub fn synonym(key: &str) -> Option<&'static str> {
    match key {
        MANAGEMENT_POLICY => Some("krateo.io/management-policy"),
        DELETION_POLICY => Some("krateo.io/deletion-policy"),
        PAUSED => Some("krateo.io/paused"),
        _ => None,
    }
}

/// An annotation's value makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown value {value:?}: use {expected}")]
pub struct UnknownValue {
    value: String,
    expected: &'static str,
}

/// What becomes of something that is no longer wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeletionPolicy {
    /// It is deleted.
    #[default]
    Delete,
    /// It is left as it is, and forgotten.
    Orphan,
}

impl FromStr for DeletionPolicy {
    type Err = UnknownValue;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        match value {
            "delete" => Ok(Self::Delete),
            "orphan" => Ok(Self::Orphan),
            _ => Err(UnknownValue { value: value.to_owned(), expected: "delete or orphan" }),
        }
    }
}

/// Whether writes are stopped, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    /// They are not: `false`, or no annotation.
    #[default]
    No,
    /// Until this time.
    Until(Timestamp),
    /// Until someone ends the pause: `true`.
    Indefinite,
}

impl Pause {
    /// Whether writes are stopped at `now`.
    pub fn holds_at(self, now: Timestamp) -> bool {
        self == Self::Indefinite || self.ends_after(now).is_some()
    }

    /// When the pause will end by itself, if that is still to come.
    pub fn ends_after(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Until(end) if end > now => Some(end),
            _ => None,
        }
    }
}

impl FromStr for Pause {
    type Err = UnknownValue;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        match value {
            "false" => Ok(Self::No),
            "true" => Ok(Self::Indefinite),
            _ => value.parse().map(Self::Until).map_err(|_| UnknownValue {
                value: value.to_owned(),
                expected: "true, false, or a time such as 2030-01-31T08:00:00Z",
            }),
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::No => f.write_str("false"),
            Self::Until(end) => end.fmt(f),
            Self::Indefinite => f.write_str("true"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_holds_until_its_time() {
        let now = "2030-01-01T12:00:00Z".parse().unwrap();
        for (text, holds) in [
            ("true", true),
            ("false", false),
            ("2030-01-01T12:00:01Z", true),
            ("2030-01-01T12:00:00Z", false),
        ] {
            let pause: Pause = text.parse().unwrap();
            assert_eq!((pause.holds_at(now), pause.to_string()), (holds, text.to_owned()));
        }
        assert!("yes".parse::<Pause>().is_err());
    }
}
