//! What a resource's annotations and one observation come to. It does no I/O, and reads no clock.

use std::time::Duration;

use jiff::Timestamp;

use super::Observation;

/// A resource's annotations.
#[derive(Default)]
pub(super) struct Marks {
    pub(super) name: Option<String>,
    /// The time of a create whose result is not known.
    pub(super) pending: Option<String>,
    pub(super) last_created: Option<(Timestamp, String)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// There is no thing, so one may be made.
    Nothing,
    Found(String, Observation),
    /// The thing of this name was made at this time, and does not show yet.
    Lagging(String, Timestamp),
    /// A thing may have been made at this time, whose name is not known.
    Unknown(String),
    /// The resource names a thing that is missing, and this other one was made for it.
    Displaced(String),
}

impl Marks {
    /// The last thing that was made, if someone has put another name in its place.
    pub(super) fn displaced(&self) -> Option<&str> {
        let (_, last) = self.last_created.as_ref()?;
        (last != self.name.as_ref()?).then_some(last)
    }

    /// `named` is the observation of the named thing, and `displaced` that of the displaced one.
    pub(super) fn standing(
        self,
        named: Observation,
        displaced: Observation,
        max_lag: Duration,
        now: Timestamp,
    ) -> Standing {
        let may_lag = |time: Timestamp| time.checked_add(max_lag).is_ok_and(|end| now < end);
        match (self.name, self.pending, self.last_created) {
            (Some(name), ..) if named != Observation::Missing => Standing::Found(name, named),
            (_, Some(time), _) => Standing::Unknown(time),
            (Some(_), _, Some((_, last))) if displaced != Observation::Missing => {
                Standing::Displaced(last)
            }
            (Some(_), _, Some((time, last))) if may_lag(time) => Standing::Lagging(last, time),
            _ => Standing::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use Observation::{Current, Missing};
    use Standing::*;

    use super::*;

    #[test]
    fn a_thing_counts_as_missing_only_when_no_create_can_explain_that() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (name, is_pending, created, named, displaced, expected) in [
            (None, false, None, Missing, Missing, Nothing),
            (None, true, None, Missing, Missing, Unknown("then".into())),
            (Some("a"), true, None, Missing, Missing, Unknown("then".into())),
            (Some("a"), true, None, Current, Missing, Found("a".into(), Current)),
            (Some("a"), false, Some((71, "a")), Missing, Missing, Lagging("a".into(), at(71))),
            (Some("a"), false, Some((70, "a")), Missing, Missing, Nothing),
            (Some("a"), false, Some((0, "b")), Missing, Current, Displaced("b".into())),
            (Some("a"), false, Some((0, "b")), Missing, Missing, Nothing),
            // To remove the name is to ask for a new thing.
            (None, false, Some((99, "a")), Missing, Missing, Nothing),
        ] {
            let marks = Marks {
                name: name.map(str::to_owned),
                pending: is_pending.then(|| "then".to_owned()),
                last_created: created.map(|(second, name)| (at(second), name.to_owned())),
            };
            assert_eq!(
                marks.standing(named, displaced, Duration::from_secs(30), at(100)),
                expected
            );
        }
    }
}
