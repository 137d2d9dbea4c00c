//! The steps that would lose data: what both statuses say of them, and the ids that allow them.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_object::digest::Digest;

const SHORT_ID_DIGITS: usize = 12;

/// A short digest of `text`. It is a stored format.
pub(crate) fn short_id(text: &str) -> String {
    // The last digits are taken, since the first are the least evenly distributed.
    String::from_iter(Digest::of(text).to_string().chars().rev().take(SHORT_ID_DIGITS))
}

/// The steps that are held because they would lose data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HeldLosses {
    /// Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
    /// through `trimtab approve`.
    pub hash: String,
    /// The first 50 steps, each with what it would lose and the id of that loss.
    pub steps: Vec<String>,
    /// The number of all such steps.
    pub count: i32,
    /// A digest of the permissions that this has taken into account, since an annotation changes no
    /// generation.
    pub observed_permissions: String,
}

/// Names one step's loss, whichever revision or teardown has that step. It comes from the object's
/// uid and from what would be lost with it, so it fits no other loss. It is a stored format.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
#[schemars(inline)]
pub struct LossId(#[schemars(regex(pattern = r"^d[0-9a-z]{11}$"))] String);

impl LossId {
    const DIGITS: usize = 11;

    /// The letter keeps YAML from reading an id as a number.
    pub fn of(description: &str) -> Self {
        // The first digits of a number are the least even.
        let digest = Digest::of(description).to_string();
        Self(['d'].into_iter().chain(digest.chars().rev().take(Self::DIGITS)).collect())
    }

    /// The id as it is written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for LossId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_digit = |digit: char| digit.is_ascii_digit() || digit.is_ascii_lowercase();
        text.strip_prefix('d')
            .filter(|digits| digits.len() == Self::DIGITS && digits.chars().all(is_digit))
            .map(|_| Self(text.to_owned()))
            .ok_or("give the id that a plan or a refusal has printed, such as d4k09xq2m7c1")
    }
}

impl fmt::Display for LossId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
