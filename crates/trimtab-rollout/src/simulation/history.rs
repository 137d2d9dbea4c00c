//! What can happen, and a random history of it for each seed.

use fastrand::Rng;

use super::objects::{
    CLAIM, CONFIGS, CRD, INNER, JOB, Listing, NAMES, SECRET, SPACE, Template, WIDGET,
};
use crate::api::Mode;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Done,
    Refused,
    ReplyLost,
}

/// What an agent hears of between its steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum News {
    All,
    /// Its watch of deployments lags.
    AllButTheDeployment,
    None,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags {
    pub(super) skip_gates: bool,
    pub(super) adopt: bool,
    pub(super) allow_destroy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DeleteFlag {
    None,
    AllowDestroy,
    Orphan,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// No command waits for its rollout, which is as if each were killed once it has stored it.
    Apply(Template, Flags),
    /// To the template of this many changes ago.
    RollBack(usize, Flags),
    /// It is killed after this many rounds of writes.
    Delete(DeleteFlag, usize),
    /// A GitOps tool writes the template.
    Sync(Template),
    SetMode(Mode),
    GuardData(bool),
    Pause(bool),
    /// Someone gives the hash that the status shows.
    ApprovePlan,
    AllowLosses,
    ArchiveNewest,
    DeleteNewest,
    /// `kubectl delete`, with `--cascade=orphan` or without.
    DeleteDeployment {
        orphans: bool,
    },
    CollectGarbage,

    /// Someone else changes an object.
    Edit(&'static str),
    Remove(&'static str),
    Replace(&'static str),
    MarkToKeep(&'static str),
    /// Someone creates it with this value if no revision lists it, or changes the one that they made.
    Stranger(&'static str, u8),
    Health(&'static str, bool),
    /// Whether lists of other people's objects are answered.
    ListsWork(bool),

    /// An agent's caches take in this many events of objects, and these kinds of record.
    Hear {
        agent: usize,
        events: usize,
        deployment: bool,
        sets: bool,
    },
    /// An agent takes this many steps, and the last meets this fate.
    Work {
        agent: usize,
        steps: usize,
        hears: News,
        fate: Fate,
    },
    Crash(usize),
}

/// A history keeps to a few objects and kinds of event, so that what it does to them meets.
struct Theme {
    random: Rng,
    names: Vec<&'static str>,
    /// Other people's objects.
    strangers: Vec<&'static str>,
    has_data: bool,
    has_hooks: bool,
    template: Template,
}

pub(super) fn history(seed: u64) -> Vec<Event> {
    let mut random = Rng::with_seed(seed);
    let (names, strangers): (&[_], &[_]) = match random.u8(..8) {
        0 | 1 => (&CONFIGS, &CONFIGS),
        2 => (&["a", CLAIM], &[CLAIM]),
        3 => (&["a", CRD, WIDGET], &["widget-1", "widget-2"]),
        4 => (&["a", SPACE, INNER], &["claim-inside", "note-inside"]),
        5 => (&["a", SPACE, CRD], &["widget-inside", "widget-1"]),
        6 => (&["a", SECRET, JOB, CLAIM], &[SECRET]),
        _ => (&NAMES, &["a", SECRET, "widget-1", "widget-inside", "claim-inside"]),
    };
    let mut theme = Theme {
        has_data: names != CONFIGS,
        has_hooks: random.u8(..3) == 0,
        names: names.to_vec(),
        strangers: strangers.to_vec(),
        template: Template::default(),
        random,
    };
    for name in names {
        theme.vary(name);
    }
    let first = Event::Apply(theme.template, Flags::default());
    let mut events = Vec::from_iter([first].into_iter().chain((0..40).map(|_| theme.event())));
    if theme.has_data && theme.one_in(3) {
        let at = if theme.one_in(2) { 1 } else { theme.random.usize(1..20) };
        events.insert(at, Event::GuardData(true));
    }
    events
}

impl Theme {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn name(&mut self) -> &'static str {
        self.names[self.random.usize(..self.names.len())]
    }

    fn vary(&mut self, name: &str) {
        let is_hook =
            self.has_hooks && [CLAIM, SPACE, CRD, SECRET, JOB].contains(&name) && self.one_in(2);
        let listing = Listing { phase: self.random.u8(..3), value: self.random.u8(..3), is_hook };
        let at = NAMES.iter().position(|it| *it == name).unwrap();
        self.template.0[at] = (!self.one_in(3)).then_some(listing);
    }

    /// Sometimes the same again, as when a command is repeated.
    fn next_template(&mut self) -> Template {
        for _ in 0..self.random.u8(..4).min(2) {
            let name = self.name();
            self.vary(name);
        }
        self.template
    }

    fn flags(&mut self) -> Flags {
        let adopt = self.names.contains(&SECRET) && self.one_in(2);
        Flags { skip_gates: self.one_in(8), adopt, allow_destroy: self.has_data && self.one_in(2) }
    }

    fn event(&mut self) -> Event {
        let agent = usize::from(self.one_in(3));
        match self.random.u8(..if self.has_data { 130 } else { 100 }) {
            0..9 | 100..104 => Event::Apply(self.next_template(), self.flags()),
            9..13 => Event::RollBack(self.random.usize(1..3), self.flags()),
            13 | 104..107 => Event::Sync(self.next_template()),
            14 => Event::SetMode(
                [Mode::Enforce, Mode::Enforce, Mode::Approve, Mode::Observe]
                    [self.random.usize(..4)],
            ),
            15 | 16 => Event::Pause(self.one_in(3)),
            17 => Event::ArchiveNewest,
            18 => Event::DeleteNewest,
            19 if self.one_in(2) => Event::ApprovePlan,
            19 | 107 | 108 => {
                let flag = [DeleteFlag::None, DeleteFlag::AllowDestroy, DeleteFlag::Orphan]
                    [self.random.usize(..3)];
                Event::Delete(flag, self.random.usize(1..6))
            }
            20..23 => Event::Edit(self.name()),
            23..27 => Event::Remove(self.name()),
            27..29 => Event::Replace(CONFIGS[self.random.usize(..CONFIGS.len())]),
            29..32 | 109..119 => Event::Stranger(
                self.strangers[self.random.usize(..self.strangers.len())],
                self.random.u8(..4),
            ),
            32..37 => Event::Health(self.name(), !self.one_in(3)),
            37..43 => Event::Hear {
                agent,
                events: self.random.usize(..4),
                deployment: self.one_in(2),
                sets: self.one_in(2),
            },
            43..46 => Event::Crash(agent),
            119..122 => Event::AllowLosses,
            122 => Event::ApprovePlan,
            123 => Event::GuardData(!self.one_in(3)),
            124 => Event::DeleteDeployment { orphans: self.one_in(3) },
            125 => Event::CollectGarbage,
            126 => Event::MarkToKeep(self.name()),
            127 => Event::MarkToKeep(self.strangers[0]),
            128 | 129 => Event::ListsWork(!self.one_in(3)),
            _ => {
                let fate = [Fate::Done, Fate::Done, Fate::Refused, Fate::ReplyLost]
                    [self.random.usize(..4)];
                let hears = match self.random.u8(..8) {
                    0 | 1 => News::None,
                    2..6 if agent == 1 => News::AllButTheDeployment,
                    _ => News::All,
                };
                Event::Work { agent, steps: self.random.usize(1..32), hears, fate }
            }
        }
    }
}
