//! Medians, and Markdown tables of them.

use std::fmt;

/// The values of one measurement, one for each run.
#[derive(Clone, Default)]
pub(crate) struct Samples(pub(crate) Vec<f64>);

impl Samples {
    pub(crate) fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
            .get((sorted.len().saturating_sub(1) as f64 * fraction).round() as usize)
            .copied()
            .unwrap_or(f64::NAN)
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

/// The median, and the range if the runs differ.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let [median, least, most] =
            [0.5, 0.0, 1.0].map(|it| format!("{:.digits$}", self.quantile(it)));
        if least == most { write!(f, "{median}") } else { write!(f, "{median} ({least}–{most})") }
    }
}

/// Named measurements, in the order in which they were first made.
#[derive(Default)]
pub(crate) struct Figures(Vec<(String, Samples)>);

impl Figures {
    pub(crate) fn add(&mut self, name: impl Into<String>, value: f64) {
        let name = name.into();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, samples)) => samples.0.push(value),
            None => self.0.push((name, Samples(vec![value]))),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Samples {
        self.0.iter().find(|(known, _)| known == name).map(|(_, it)| it.clone()).unwrap_or_default()
    }

    pub(crate) fn print(&self, title: &str) {
        header(&[title, "Median (range)"]);
        for (name, samples) in &self.0 {
            let digits = if samples.0.iter().all(|it| it.fract() == 0.0) {
                0
            } else {
                1 + usize::from(samples.median() < 10.0)
            };
            println!("| {name} | {samples:.digits$} |");
        }
    }
}

pub(crate) fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
