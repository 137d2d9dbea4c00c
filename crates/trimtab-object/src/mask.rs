//! The one masker: it hides secret values in free text, such as a log or a server's message.

use std::{collections::BTreeMap, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use serde_json::Value;

/// Shorter values are left in a text: hiding every `1` would show that the value is `1`.
pub const SHORTEST_HIDDEN: usize = 3;
/// A shorter value, such as `web` or `true`, stands by chance in much that is no secret.
const SHORTEST_DISTINCTIVE: usize = 5;

/// How much of a text is hidden where one form of a value stands.
#[derive(Clone, Copy)]
enum Reach {
    Match,
    /// The characters on both sides of the match hold some bits of the value too.
    Base64Run,
}

/// Hides values in text, in each form in which a server, a chart or a program may quote them.
#[derive(Clone, Default)]
pub struct Masker {
    /// `None` if there is nothing to hide, or if there is too much to search for.
    automaton: Option<AhoCorasick>,
    /// By the number of each of the automaton's patterns.
    reaches: Vec<Reach>,
}

/// The value itself, each of its lines, and how JSON, Go, Rust and a URL quote it.
fn quotations(value: &[u8]) -> Vec<String> {
    let plain = String::from_utf8_lossy(value);
    let json = Value::from(&*plain).to_string();
    let json = &json[1..json.len() - 1];
    let in_url = |space: &str| {
        String::from_iter(value.iter().map(|&byte| match byte {
            b' ' => space.to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        }))
    };
    let mut forms = vec![
        json.to_owned(),
        crate::escape(json.to_owned(), |character| "<>&".contains(character)),
        plain.escape_debug().to_string(),
        Vec::from_iter(value.iter().map(|byte| format!("{byte:#x}"))).join(", "),
        STANDARD.encode(value),
        in_url("+"),
        in_url("%20"),
    ];
    forms.extend(plain.lines().map(|line| line.trim().to_owned()));
    forms
}

/// What stands in the base64 of any text that holds the value, for each of its three alignments.
fn base64_cores(value: &[u8]) -> impl Iterator<Item = String> {
    (0..3_usize).filter_map(move |offset| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], value].concat());
        let core = encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6)?;
        (value.len() > SHORTEST_HIDDEN).then(|| core.to_owned())
    })
}

fn base64_run(text: &str, found: Range<usize>) -> Range<usize> {
    let is_digit = |character: char| character.is_ascii_alphanumeric() || "+/".contains(character);
    let after = text[found.end..].trim_start_matches(is_digit).trim_start_matches('=');
    text[..found.start].trim_end_matches(is_digit).len()..text.len() - after.len()
}

impl Masker {
    pub fn new(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut forms = BTreeMap::new();
        for value in values {
            let value = value.as_ref();
            forms.extend(quotations(value).into_iter().map(|form| (form, Reach::Match)));
            forms.extend(base64_cores(value).map(|form| (form, Reach::Base64Run)));
        }
        forms.retain(|form, _| form.len() >= SHORTEST_HIDDEN);
        let mut builder = AhoCorasick::builder();
        // A DFA, which is the default for few patterns, takes too much memory for a certificate.
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        let automaton = (!forms.is_empty()).then(|| builder.build(forms.keys()).ok()).flatten();
        Self { automaton, reaches: forms.into_values().collect() }
    }

    /// `text`, with `***` in the place of each value.
    pub fn mask(&self, text: &str) -> String {
        self.replace(text, "***")
    }

    /// `text`, with `placeholder` in the place of each value. Values that overlap share one.
    pub fn replace(&self, text: &str, placeholder: &str) -> String {
        let (mut masked, mut copied) = (String::new(), 0);
        for span in self.spans(text) {
            if span.start >= copied {
                masked += &text[copied..span.start];
                masked += placeholder;
            }
            copied = copied.max(span.end);
        }
        masked + &text[copied..]
    }

    /// Whether `text` holds a value that is too long to stand there by chance.
    pub fn recognises(&self, text: &str) -> bool {
        self.spans(text).iter().any(|span| span.len() >= SHORTEST_DISTINCTIVE)
    }

    /// Whether [`mask`](Self::mask) would hide anything in `text`.
    pub fn matches(&self, text: &str) -> bool {
        !self.spans(text).is_empty()
    }

    /// Where the values stand, by their starts.
    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let Some(automaton) = &self.automaton else {
            return Vec::from_iter((!self.reaches.is_empty()).then_some(0..text.len()));
        };
        let (mut spans, mut from) = (Vec::new(), 0);
        while let Some(found) = automaton.find(Input::new(text).range(from..)) {
            spans.push(match self.reaches[found.pattern().as_usize()] {
                Reach::Match => found.range(),
                Reach::Base64Run => base64_run(text, found.range()),
            });
            // Another value may begin inside this one, and end after it.
            from = found.start() + 1;
        }
        spans.sort_by_key(|span| span.start);
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_inside_or_across_each_other_leave_no_part() {
        let masker = Masker::new(["hunter", "my-hunter-2", "2-fast", "4821", "1"]);
        assert_eq!(
            masker.mask("my-hunter-2, hunter, my-hunter-2-fast, pin=4821, 1 é"),
            "***, ***, ***, pin=***, 1 é"
        );
    }

    #[test]
    fn a_value_is_found_in_the_base64_of_a_longer_text_at_any_offset() {
        let masker = Masker::new(["s3cr3t"]);
        for user in ["", "a:", "ab:", "root:", "admin1:"] {
            let encoded = STANDARD.encode(format!("{user}s3cr3t@db"));
            assert_eq!(masker.mask(&format!("auth={encoded}.")), "auth=***.", "{user}");
        }
    }

    #[test]
    fn a_value_is_found_as_json_go_and_a_url_quote_it() {
        let masker = Masker::new([r#"a<b "c""#]);
        let text = r#"a<b \"c\", a\u003cb \"c\", a%3Cb+%22c%22, a%3Cb%20%22c%22"#;
        assert_eq!(masker.mask(text), "***, ***, ***, ***");
    }

    #[test]
    fn a_short_value_is_masked_but_its_presence_proves_nothing() {
        let masker = Masker::new(["web", "hunter2"]);
        assert!(masker.matches("website") && !masker.recognises("website"));
        assert!(masker.recognises("user:hunter2"));
    }
}
