//! Checking the limits of input that another parser will read.

use crate::{
    Error, Input,
    budget::{Budget, Weight},
    text, yaml,
};

impl Input {
    /// Refuses YAML that is past a limit, for text that another parser will read. That parser is
    /// left to find any other mistake.
    pub fn check_limits(source: &str, bytes: &[u8]) -> Result<(), Error> {
        let mut budget = Budget::default();
        budget.read(bytes.len()).map_err(|problem| Error(format!("{source}: {problem}")))?;
        let text = text(bytes).unwrap_or_default();
        yaml::check_limits(&text, budget)
            .map_err(|remark| Error(format!("{source}:{}: {}", remark.line, remark.text)))
    }

    /// Refuses JSON that would take too much memory once it is parsed.
    pub fn check_json_memory(text: &[u8]) -> Result<(), String> {
        Budget::default().hold(Weight::of_json(text))
    }
}
