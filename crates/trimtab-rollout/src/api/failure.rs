//! What is to be done when a rollout fails, and what is stored once it has.

use std::{str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What follows a rollout that has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a schema has no place for the description of a value")]
pub enum OnFailure {
    #[default]
    Stay,
    RollBack,
}

/// A length of time, such as 30s or 1m30s.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct DurationText(
    #[schemars(regex(pattern = r"^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,6}ms)?$"))]
    #[schemars(length(min = 2))]
    String,
);

impl FromStr for DurationText {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = Self(text.to_owned());
        duration.length().map(|_| duration)
    }
}

impl DurationText {
    pub fn of_minutes(minutes: u16) -> Self {
        Self(format!("{minutes}m"))
    }
    /// The time, or what is wrong with the text.
    pub fn length(&self) -> Result<Duration, &'static str> {
        let is_plain = self.0.bytes().all(|byte| byte.is_ascii_digit() || b"hms".contains(&byte));
        let signed = SignedDuration::from_str(&self.0).ok().filter(|_| is_plain);
        let length = signed.and_then(|signed| Duration::try_from(signed).ok());
        length.filter(|length| !length.is_zero()).ok_or("write a time like 30s, 2m or 1m30s")
    }
}

/// How long a new Pod may have a problem before its rollout has failed. A stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailFast {
    /// Only a problem that waiting cannot help ends the rollout.
    #[default]
    Off,
    /// The time depends on how likely the problem is to pass.
    ByOutlook,
    After(Duration),
}

/// The rules for the failure of one rollout: the deployment's, with a command's flags over them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FailureRules {
    pub on_failure: OnFailure,
    pub fail_fast: FailFast,
}

/// The annotation `trimtab.dev/given-up`: that a try at a rollout has failed. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GivenUp {
    /// The id of the directive of that try, if it had one. A later directive is a new try.
    pub directive: Option<String>,
    /// The earliest time of the rollback. Until then a command can read the failed Pods' logs.
    pub roll_back_at: Option<Timestamp>,
}

/// The annotation `trimtab.dev/undoes`, on a revision that a driver has made because another failed.
/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Undoes {
    /// The hash of the template that failed.
    pub template_hash: String,
    /// The id of the directive under which it failed. A later directive tries it again.
    pub directive: Option<String>,
    /// Whether that directive skipped the hooks, so that the rollback does too.
    pub no_hooks: bool,
}
