//! What a step would destroy, and how to say that.

use crate::{
    kinds::{Contains, Kind, schema::Service},
    live::Verdict,
    loss::{Contained, Misfit},
    text::some_of,
};

/// What goes along with an object that is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stake {
    /// The claims that a workload has made.
    Claims,
    /// The object's own data.
    Data,
    /// Other objects, which have to be listed.
    Contents,
}

impl Stake {
    /// What deleting the object would take with it, if anything.
    pub fn of_deletion(rules: &Kind, live: &Verdict) -> Option<Self> {
        Self::of_replacement(rules).or(live.deletes_claims.then_some(Self::Claims))
    }

    /// What replacing the object would take with it. Replacing a workload leaves its claims.
    pub fn of_replacement(rules: &Kind) -> Option<Self> {
        match rules.contains {
            Contains::Nothing => None,
            Contains::Data => Some(Self::Data),
            Contains::Namespace | Contains::Instances => Some(Self::Contents),
        }
    }
}

/// The data that one step would destroy.
#[derive(Debug)]
pub enum Harm {
    /// The object's own data, and these objects inside it.
    Contained(Vec<Contained>),
    /// The claims that a workload has made, and those of them that have been listed.
    Claims(Vec<Contained>),
    /// The claims and volumes that the object owns, directly or through other objects.
    Owned(Vec<Contained>),
    /// The claims of the Pods that a workload loses.
    ScaleDown(Vec<Contained>),
    /// Resources that do not fit their CRD any more.
    Resources(Vec<Misfit>),
    /// Values of a Secret that trimtab did not write.
    Keys(Vec<String>),
    /// What would be lost could not be found out, for this reason.
    Unknown(String),
}

fn describe_misfit(misfit: &Misfit) -> String {
    let fields =
        Vec::from_iter(misfit.fields.iter().map(|field| field.path.join(".").replace(".*", "[]")));
    match &misfit.unserved {
        _ if !fields.is_empty() => format!("{} would lose {}", misfit.key, some_of(&fields)),
        Some((version, Service::OtherVersions)) => {
            format!("{} is written in {version}, which would not be served", misfit.key)
        }
        _ => format!("{} could not be read", misfit.key),
    }
}

impl Harm {
    /// Whether the loss may reach beyond the release's own claims, volumes, Namespaces and CRDs.
    pub fn may_strike_others(&self, rules: &Kind) -> bool {
        match self {
            Self::Contained(held) => rules.contains == Contains::Instances && !held.is_empty(),
            Self::Claims(_) | Self::ScaleDown(_) => false,
            Self::Owned(_) | Self::Resources(_) | Self::Keys(_) | Self::Unknown(_) => true,
        }
    }

    /// A text that identifies each thing that is lost besides the object. It is a stored format.
    pub fn parts(&self) -> Vec<String> {
        let misfit = |misfit: &Misfit| {
            let fields = misfit.fields.iter().map(|field| field.path.join("."));
            let unserved = misfit.unserved.iter().map(|(version, _)| version.clone());
            Vec::from_iter([misfit.uid.clone()].into_iter().chain(unserved).chain(fields)).join(" ")
        };
        match self {
            Self::Contained(held) | Self::Owned(held) | Self::ScaleDown(held) => {
                held.iter().map(|object| object.uid.clone()).collect()
            }
            Self::Resources(misfits) => misfits.iter().map(misfit).collect(),
            Self::Keys(keys) => keys.clone(),
            Self::Claims(_) | Self::Unknown(_) => Vec::new(),
        }
    }

    /// [`parts`](Self::parts), and a workload's claims too. A permission for one operation does not
    /// name those claims.
    pub fn all_parts(&self) -> Vec<String> {
        match self {
            Self::Claims(claims) => claims.iter().map(|claim| claim.uid.clone()).collect(),
            _ => self.parts(),
        }
    }

    /// The step and what it would lose, as one phrase. `named` lists other people's objects.
    pub fn describe(
        &self,
        step: &str,
        deletes_a_crd: bool,
        named: impl Fn(&[String]) -> String,
    ) -> String {
        let keys = |held: &[Contained]| {
            named(&Vec::from_iter(held.iter().map(|object| object.key.to_string())))
        };
        match self {
            Self::Contained(held) if held.is_empty() => format!("{step}, with all that it holds"),
            Self::Contained(held) => {
                let whose = if deletes_a_crd { ", other people's resources included" } else { "" };
                format!("{step}, with all that it holds{whose}: {}", keys(held))
            }
            Self::Owned(held) => format!("{step}, with the data that it owns: {}", keys(held)),
            Self::ScaleDown(held) => {
                format!("{step}, which deletes the claims of the Pods that go: {}", keys(held))
            }
            Self::Claims(_) => format!("{step}, with the claims that it has made"),
            Self::Resources(misfits) => {
                let lines = Vec::from_iter(misfits.iter().map(describe_misfit));
                format!("{step}, which its resources do not fit: {}", named(&lines))
            }
            Self::Keys(keys) => format!("{step}, which would overwrite {}", some_of(keys)),
            Self::Unknown(why) => format!("{step}, though what it holds is not known: {why}"),
        }
    }
}
