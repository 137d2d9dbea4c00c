//! What all the input of one release may cost, however many files it is in.

use std::ops::{AddAssign, Sub};

use crate::limits;

/// What some nodes of a document stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    /// About what they would take if they were written out.
    pub(super) bytes: usize,
    /// About what they take once they are parsed.
    memory: usize,
}

impl Weight {
    /// A map allocates room for eleven entries at once, and a list for four.
    pub(super) const MAP: Self = Self { bytes: 32, memory: 704 };
    pub(super) const LIST: Self = Self { bytes: 32, memory: 208 };

    pub(super) fn scalar(length: usize) -> Self {
        Self { bytes: 32 + length, memory: 80 + length }
    }

    /// Of JSON text, without parsing it.
    pub(super) fn of_json(text: &str) -> Self {
        let mut weight = Self::scalar(text.len());
        let (mut bytes, mut is_in_string) = (text.bytes(), false);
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
pub(super) struct Budget(Weight);

impl Budget {
    pub(super) fn bytes_left(self) -> usize {
        limits::INPUT_BYTES.saturating_sub(self.0.bytes)
    }

    /// For text that is read, or that an alias repeats.
    pub(super) fn read(&mut self, bytes: usize) -> Result<(), String> {
        self.0.bytes += bytes;
        if self.0.bytes > limits::INPUT_BYTES {
            return Err(format!(
                "the input is larger than {} MiB, with what its aliases repeat",
                limits::INPUT_BYTES >> 20
            ));
        }
        Ok(())
    }

    /// For nodes that are about to be made.
    pub(super) fn hold(&mut self, weight: Weight) -> Result<(), String> {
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
