//! Status conditions that change only when what they say changes.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub use crate::shorten;

/// The longest message that is written. The API server's own limit is far above what anyone reads.
const MESSAGE_LIMIT: usize = 2048;

/// A condition's `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl Truth {
    /// The value as Kubernetes writes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// A reason of one type of condition. The reason settles the status, so the two cannot disagree.
pub trait Reason: Copy {
    /// The condition's type.
    const TYPE: &'static str;

    /// The reason as it is written.
    fn as_str(self) -> &'static str;

    /// The status that goes with the reason.
    fn truth(self) -> Truth;

    /// Whether `conditions` give this reason at `generation`.
    fn holds(self, conditions: &[Condition], generation: Option<i64>) -> bool {
        find(conditions, Self::TYPE).is_some_and(|condition| {
            condition.reason == self.as_str() && condition.observed_generation == generation
        })
    }
}

/// Declares an enum that is a [`Reason`]. The enum's name is the condition's type.
#[macro_export]
macro_rules! reasons {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$doc:meta])* $reason:ident = $truth:ident),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names, reason = "the names are part of an API")]
        $vis enum $name { $($(#[$doc])* $reason),+ }

        impl $crate::conditions::Reason for $name {
            const TYPE: &'static str = stringify!($name);

            fn as_str(self) -> &'static str {
                match self { $(Self::$reason => stringify!($reason)),+ }
            }

            fn truth(self) -> $crate::conditions::Truth {
                match self { $(Self::$reason => $crate::conditions::Truth::$truth),+ }
            }
        }
    };
}

crate::reasons! {
    /// Whether a plan has steps that have not run.
    #[non_exhaustive]
    pub enum Converged {
        /// It has none.
        Converged = True,
        /// It has some.
        Pending = False,
        /// No plan could be made.
        ReplanFailed = Unknown,
    }
}

/// The condition of this type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Sets a condition. Its transition time moves only if its status does, so setting the same thing
/// again leaves `conditions` equal, and needs no write.
pub fn set<R: Reason>(
    conditions: &mut Vec<Condition>,
    reason: R,
    message: &str,
    generation: Option<i64>,
    now: Timestamp,
) {
    let new = Condition {
        last_transition_time: time(now),
        message: message.to_owned(),
        observed_generation: generation,
        reason: reason.as_str().to_owned(),
        status: reason.truth().as_str().to_owned(),
        type_: R::TYPE.to_owned(),
    };
    put(conditions, new);
}

/// Like [`set`], for a condition whose type is known only at run time.
pub fn put(conditions: &mut Vec<Condition>, mut new: Condition) {
    new.message = shorten(&new.message, MESSAGE_LIMIT);
    match conditions.iter_mut().find(|condition| condition.type_ == new.type_) {
        Some(old) if old.status == new.status => {
            *old = Condition { last_transition_time: old.last_transition_time.clone(), ..new };
        }
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// A time as the API server stores it: in whole seconds, so that it reads back equal.
pub fn time(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    struct Ready(&'static str, Truth);

    impl Reason for Ready {
        const TYPE: &'static str = "Ready";
        fn as_str(self) -> &'static str {
            self.0
        }
        fn truth(self) -> Truth {
            self.1
        }
    }

    #[test]
    fn the_transition_time_follows_the_status_alone() {
        let mut conditions = Vec::new();
        let mut at = |second, reason: Ready| {
            set(&mut conditions, reason, "", Some(second), Timestamp::new(second, 5).unwrap());
            assert!(reason.holds(&conditions, Some(second)) && !reason.holds(&conditions, Some(0)));
            assert_eq!(conditions.len(), 1);
            conditions[0].last_transition_time.0.as_nanosecond() as f64 / 1e9
        };
        assert_eq!(at(1, Ready("A", Truth::False)), 1.0);
        assert_eq!(at(2, Ready("B", Truth::False)), 1.0);
        assert_eq!(at(3, Ready("C", Truth::True)), 3.0);
    }
}
