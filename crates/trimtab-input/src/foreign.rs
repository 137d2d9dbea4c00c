//! Checking the limits of input that another parser will read.

use crate::{
    Error, Input,
    budget::{Budget, Weight},
    reading,
};

impl Input {
    /// Refuses YAML that is past a limit, for text that another parser will read. That parser is
    /// left to find any other mistake.
    pub fn check_limits(source: &str, bytes: &[u8]) -> Result<(), Error> {
        reading::check_limits(source, bytes)
    }

    /// Refuses JSON that would take too much memory once it is parsed.
    pub fn check_json_memory(text: &[u8]) -> Result<(), String> {
        Budget::default().hold(Weight::of_json(text))
    }
}
