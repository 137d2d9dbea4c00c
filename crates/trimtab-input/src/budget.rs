//! What all the input of one release may cost, however many files it is in.

use std::{
    collections::HashMap,
    ops::{AddAssign, Sub},
};

use granit_parser::Event;
use trimtab_rollout::limits;

/// How many times the size of its file the aliases may expand to, beyond the first megabyte.
const EXPANSION: usize = 100;

/// What some nodes of a document stand for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Weight {
    /// About what they would take if they were written out.
    bytes: usize,
    /// About what they take once they are parsed.
    memory: usize,
}

impl Weight {
    /// A map allocates room for eleven entries at once, and a list for four.
    const MAP: Self = Self { bytes: 2, memory: 704 };
    const LIST: Self = Self { bytes: 2, memory: 208 };

    fn scalar(length: usize) -> Self {
        Self { bytes: 1 + length, memory: 80 + length }
    }

    /// The weight of JSON text, worked out without parsing it.
    pub(crate) fn of_json(text: &[u8]) -> Self {
        let mut weight = Self::scalar(text.len());
        let (mut bytes, mut is_in_string) = (text.iter(), false);
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                b'\\' => drop(bytes.next()),
                _ if is_in_string => {}
                b'{' => weight += Self::MAP,
                b'[' => weight += Self::LIST,
                b',' | b':' => weight += Self::scalar(0),
                _ => {}
            }
        }
        weight
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.memory += other.memory;
    }
}

impl Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, memory: self.memory - other.memory }
    }
}

/// What has been spent so far. Each method fails once a limit is passed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Budget(Weight);

impl Budget {
    pub(crate) fn bytes_left(self) -> usize {
        limits::INPUT_BYTES.saturating_sub(self.0.bytes)
    }

    /// Counts text that is read, or that an alias repeats.
    pub(crate) fn read(&mut self, bytes: usize) -> Result<(), String> {
        self.0.bytes += bytes;
        if self.0.bytes > limits::INPUT_BYTES {
            return Err(format!(
                "the input is larger than {} MiB, with what its aliases repeat",
                limits::INPUT_BYTES >> 20
            ));
        }
        Ok(())
    }

    /// Counts nodes that are about to be made.
    pub(crate) fn hold(&mut self, weight: Weight) -> Result<(), String> {
        self.0.memory += weight.memory;
        if self.0.memory > limits::PARSED_BYTES {
            let limit = limits::PARSED_BYTES >> 20;
            return Err(format!(
                "the input has so many maps and lists that it would take over {limit} MiB of memory"
            ));
        }
        Ok(())
    }
}

pub(crate) fn too_deep() -> String {
    format!("maps and lists are nested more than {} deep", limits::NESTING)
}

/// A map or a list whose end has not come yet.
struct Open {
    anchor: usize,
    weight_before: Weight,
    /// The levels of maps and lists inside it so far.
    levels: usize,
}

/// Holds the events of one YAML file to the limits. It keeps none of their content.
pub(crate) struct Meter {
    pub budget: Budget,
    open: Vec<Open>,
    /// The weight and the levels of each anchor's node.
    anchors: HashMap<usize, (Weight, usize)>,
    /// The weight of the nodes so far.
    weight: Weight,
    /// The bytes that aliases may still repeat.
    allowance: usize,
}

impl Meter {
    pub(crate) fn new(text: &str, budget: Budget) -> Self {
        let allowance = text.len().saturating_mul(EXPANSION).saturating_add(1 << 20);
        let (open, anchors, weight) = Default::default();
        Self { budget, open, anchors, weight, allowance }
    }

    /// What the nodes so far take once they are parsed.
    pub(crate) fn memory(&self) -> usize {
        self.budget.0.memory
    }

    pub(crate) fn take(&mut self, event: &Event<'_>) -> Result<(), String> {
        match event {
            Event::Scalar(text, _, anchor, _) => {
                let weight = Weight::scalar(text.len());
                self.add(weight, 0)?;
                self.end(*anchor, weight, 0)
            }
            Event::SequenceStart(_, anchor, _) => self.start(*anchor, Weight::LIST),
            Event::MappingStart(_, anchor, _) => self.start(*anchor, Weight::MAP),
            Event::SequenceEnd | Event::MappingEnd => self.open.pop().map_or(Ok(()), |node| {
                self.end(node.anchor, self.weight - node.weight_before, node.levels + 1)
            }),
            Event::Alias(anchor) => {
                let (weight, levels) = self.anchors.get(anchor).copied().unwrap_or_default();
                self.allowance = self.allowance.checked_sub(weight.bytes).ok_or_else(|| {
                    format!("aliases expand to more than {EXPANSION} times the size of the file")
                })?;
                self.budget.read(weight.bytes)?;
                self.add(weight, levels)?;
                self.end(0, weight, levels)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, weight: Weight, levels: usize) -> Result<(), String> {
        if self.open.len() + levels > limits::NESTING {
            return Err(too_deep());
        }
        self.weight += weight;
        self.budget.hold(weight)
    }

    fn start(&mut self, anchor: usize, weight: Weight) -> Result<(), String> {
        self.open.push(Open { anchor, weight_before: self.weight, levels: 0 });
        self.add(weight, 0)
    }

    /// Ends a node. An anchor keeps a copy of its node, which counts again. The anchor 0 means
    /// none.
    fn end(&mut self, anchor: usize, weight: Weight, levels: usize) -> Result<(), String> {
        if let Some(parent) = self.open.last_mut() {
            parent.levels = parent.levels.max(levels);
        }
        if anchor == 0 {
            return Ok(());
        }
        self.anchors.insert(anchor, (weight, levels));
        self.budget.hold(weight)
    }
}
