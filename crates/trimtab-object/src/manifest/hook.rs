//! Helm's hook annotations.

use serde_json::Value;

use crate::{invalid::Invalid, json::Fields};

pub const HELM_HOOK: &str = "helm.sh/hook";
pub const HOOK_WEIGHT: &str = "helm.sh/hook-weight";
pub const HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
pub const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
pub const ARGO_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// Why a revision was made, which decides the hooks that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Install,
    Upgrade,
    Rollback,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::Rollback => "rollback",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        [Self::Install, Self::Upgrade, Self::Rollback]
            .into_iter()
            .find(|operation| operation.as_str() == name)
    }
}

/// Whether a hook runs before or after the other objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Pre,
    Post,
}

impl Moment {
    /// The name of the phase that holds the hooks of this moment.
    pub fn phase(self) -> &'static str {
        match self {
            Self::Pre => "pre-hooks",
            Self::Post => "post-hooks",
        }
    }
}

/// When a hook runs that is no part of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    PreDelete,
    PostDelete,
    Test,
}

impl Occasion {
    pub const ALL: [Self; 3] = [Self::PreDelete, Self::PostDelete, Self::Test];

    /// Helm's name for the event, and ours for its phase.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
            Self::Test => "test",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Empty for a hook that runs only in tests or on deletion.
    events: Vec<(Moment, Operation)>,
    pub occasions: Vec<Occasion>,
    pub weight: i64,
    /// Whether the object of an earlier run is deleted first. Helm does that unless other policies are named.
    pub delete_before_creation: bool,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
}

impl Hook {
    pub(super) fn read(object: &Value) -> Result<Option<Self>, Invalid> {
        let list = |key| {
            let words = object.annotation(key).unwrap_or_default().split(',');
            words.map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty())
        };
        let (mut events, mut occasions) = (Vec::new(), Vec::new());
        let mut is_hook = false;
        for event in list(HELM_HOOK) {
            // Helm 2's hook for CRDs. They come first anyway, and should be repaired like others.
            if event == "crd-install" {
                continue;
            }
            is_hook = true;
            // `test-success` is Helm 2's name.
            let name = if event == "test-success" { "test" } else { &event };
            occasions.extend(Occasion::ALL.into_iter().find(|occasion| occasion.as_str() == name));
            let unknown =
                || Invalid::annotation(HELM_HOOK, format!("{event:?} is no event of Helm's"));
            let (moment, operation) = match event.split_once('-').unwrap_or((&event, "")) {
                ("test", _) | ("pre" | "post", "delete") => continue,
                ("pre", operation) => (Moment::Pre, operation),
                ("post", operation) => (Moment::Post, operation),
                _ => return Err(unknown()),
            };
            events.push((moment, Operation::parse(operation).ok_or_else(unknown)?));
        }
        Ok(is_hook.then(|| Self {
            events,
            occasions,
            // Helm takes a weight that is no number for 0.
            weight: object
                .annotation(HOOK_WEIGHT)
                .and_then(|weight| weight.parse().ok())
                .unwrap_or(0),
            delete_before_creation: list(HOOK_DELETE_POLICY).next().is_none()
                || list(HOOK_DELETE_POLICY).any(|policy| policy == "before-hook-creation")
                || list(ARGO_DELETE_POLICY).any(|policy| policy == "beforehookcreation"),
            delete_on_success: list(HOOK_DELETE_POLICY).any(|policy| policy == "hook-succeeded"),
            delete_on_failure: list(HOOK_DELETE_POLICY).any(|policy| policy == "hook-failed"),
        }))
    }

    pub fn has(&self, moment: Moment) -> bool {
        self.events.iter().any(|(at, _)| *at == moment)
    }

    /// Whether the two would run at the same point of some operation.
    pub fn meets(&self, other: &Self) -> bool {
        self.events.iter().any(|event| other.events.contains(event))
            || self.occasions.iter().any(|occasion| other.occasions.contains(occasion))
    }

    /// Whether the hook runs in `phase` of a revision. In a phase written by hand, any moment will
    /// do.
    pub fn runs(&self, phase: &str, operation: Operation) -> bool {
        let other = if phase == Moment::Pre.phase() { Moment::Post } else { Moment::Pre };
        let any = phase != Moment::Pre.phase() && phase != Moment::Post.phase();
        self.events.iter().any(|&(moment, on)| on == operation && (any || moment != other))
    }
}
