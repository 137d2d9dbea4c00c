//! Reading YAML and JSON as kubectl does.
//!
//! An error never quotes the text, since the line at fault may hold a secret.

use std::{borrow::Cow, collections::HashMap};

use granit_parser::{Event, Parser, ScalarStyle, ScanError};
use serde_json::{Map, Value};
use trimtab_rollout::limits;

use crate::{
    budget::{Budget, Meter, Weight, too_deep},
    scalar,
};

/// The memory from which on a file is held to the limits as a whole, before any more of it is built.
const LARGE_BYTES: usize = 32 << 20;

/// Something about one line of a file.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Remark {
    pub line: usize,
    pub text: String,
}

fn remark(line: usize, text: impl ToString) -> Remark {
    Remark { line, text: text.to_string() }
}

/// The text of a file in UTF-8 or, after a byte order mark as PowerShell writes it, in UTF-16.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Remark> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Neither YAML nor JSON may hold a zero byte, and UTF-16 that is read as UTF-8 is full of them.
    let is_wrong =
        |character| character == '\0' || is_malformed && character == char::REPLACEMENT_CHARACTER;
    let Some(at) = text.find(is_wrong) else { return Ok(text) };
    let line = 1 + text[..at].matches('\n').count();
    let problem = match text[at..].starts_with('\0') {
        true => "this has a zero byte, as UTF-16 with no byte order mark has".to_owned(),
        false => format!("this is not {}", encoding.name()),
    };
    Err(remark(line, format!("{problem}. Save the file as UTF-8")))
}

/// Each document that is not empty, with the line on which it starts.
pub(crate) fn parse(
    text: &str,
    budget: &mut Budget,
    warnings: &mut Vec<Remark>,
) -> Result<Vec<(usize, Value)>, Remark> {
    if !text.trim_start().starts_with('{') {
        return yaml(text, budget, warnings);
    }
    let before = *budget;
    budget.hold(Weight::of_json(text.as_bytes())).map_err(|problem| remark(1, problem))?;
    // A flow mapping starts as JSON does. If it is neither, the one that got further knows why.
    json(text).or_else(|json| {
        *budget = before;
        yaml(text, budget, warnings)
            .map_err(|error| if error.line > json.line { error } else { json })
    })
}

fn json(text: &str) -> Result<Vec<(usize, Value)>, Remark> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match values.next() {
            Some(Ok(value)) if depth(&value) > limits::NESTING => {
                return Err(remark(line, too_deep()));
            }
            Some(Ok(value)) => documents.push((line, value)),
            Some(Err(error)) => return Err(remark(error.line(), format!("invalid JSON: {error}"))),
            None => return Ok(documents),
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Each event, with its line.
fn events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, usize), ScanError>> {
    let options = granit_parser::options! { emit_comments: false };
    let parser = Parser::new_from_str_with_options(text, options);
    parser.map(|event| event.map(|(event, span)| (event, span.start.line())))
}

/// The parser looks ahead, so it may reach a limit of its own before ours is seen.
fn depth_error(error: &ScanError) -> Option<Remark> {
    error.info().contains("recursion limit").then(|| remark(error.marker().line(), too_deep()))
}

/// Holds `text` to the limits, as far as it is YAML, and builds nothing.
pub(crate) fn check_limits(text: &str, budget: Budget) -> Result<(), Remark> {
    let mut meter = Meter::new(text, budget);
    for event in events(text) {
        match event {
            Ok((event, line)) => meter.take(&event).map_err(|problem| remark(line, problem))?,
            Err(error) => return depth_error(&error).map_or(Ok(()), Err),
        }
    }
    Ok(())
}

fn yaml(
    text: &str,
    budget: &mut Budget,
    warnings: &mut Vec<Remark>,
) -> Result<Vec<(usize, Value)>, Remark> {
    let (mut meter, mut builder) = (Meter::new(text, *budget), Builder::default());
    let mut check_at = Some(meter.memory() + LARGE_BYTES);
    for event in events(text) {
        let (event, line) = event.map_err(|error| {
            let invalid =
                || remark(error.marker().line(), format!("invalid YAML: {}", error.info()));
            depth_error(&error).unwrap_or_else(invalid)
        })?;
        meter.take(&event).map_err(|problem| remark(line, problem))?;
        if check_at.take_if(|memory| meter.memory() > *memory).is_some() {
            check_limits(text, *budget)?;
        }
        builder.take(event, line).map_err(|problem| remark(line, problem))?;
    }
    warnings.append(&mut builder.warnings);
    *budget = meter.budget;
    Ok(builder.documents)
}

/// A map or a list whose end has not come yet.
struct Open {
    value: Value,
    anchor: usize,
    line: usize,
    /// In a map, the key that waits for its value.
    key: Option<MapKey>,
    has_merged: bool,
}

enum MapKey {
    Name(String),
    Merge,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Value>,
    documents: Vec<(usize, Value)>,
    warnings: Vec<Remark>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none();
                if let Some(Open { value: Value::Object(_), key: key @ None, .. }) =
                    self.open.last_mut()
                    && plain
                    && text == "<<"
                {
                    *key = Some(MapKey::Merge);
                    return Ok(());
                }
                let tag = tag.as_ref().and_then(|tag| tag.core_suffix());
                let value = scalar::resolve(&text, tag.or((!plain).then_some("str")))?;
                self.close(value, anchor, line)
            }
            Event::SequenceStart(_, anchor, _) => {
                self.start(Value::Array(Vec::new()), anchor, line)
            }
            Event::MappingStart(_, anchor, _) => {
                self.start(Value::Object(Map::new()), anchor, line)
            }
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some(node) => self.close(node.value, node.anchor, node.line),
                None => Ok(()),
            },
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias is inside its own anchor")?;
                self.add(value.clone(), line)
            }
            Event::DocumentEnd => {
                self.anchors.clear();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        self.open.push(Open { value, anchor, line, key: None, has_merged: false });
        Ok(())
    }

    fn close(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        self.add(value, line)
    }

    fn add(&mut self, value: Value, line: usize) -> Result<(), String> {
        let Some(parent) = self.open.last_mut() else {
            self.documents.extend((!value.is_null()).then_some((line, value)));
            return Ok(());
        };
        match (&mut parent.value, parent.key.take()) {
            (Value::Object(_), None) => parent.key = Some(MapKey::Name(key(value)?)),
            (Value::Object(map), Some(MapKey::Name(key))) => {
                if !parent.has_merged
                    && map.contains_key(&key)
                    && self.warnings.len() < limits::WARNINGS
                {
                    self.warnings.push(remark(
                        line,
                        format!("the key {key:?} is repeated: the last one wins"),
                    ));
                }
                map.insert(key, value);
            }
            // As in kubectl, and unlike the specification, this overrides the keys before it.
            (Value::Object(map), Some(MapKey::Merge)) => {
                parent.has_merged = true;
                let sources = if let Value::Array(items) = value { items } else { vec![value] };
                for source in sources.into_iter().rev() {
                    let Value::Object(source) = source else {
                        return Err("<< takes a map, or a list of maps".into());
                    };
                    map.extend(source);
                }
            }
            (Value::Array(items), _) => items.push(value),
            _ => {}
        }
        Ok(())
    }
}

fn key(value: Value) -> Result<String, &'static str> {
    match value {
        Value::String(key) => Ok(key),
        Value::Bool(_) | Value::Number(_) => Ok(trimtab_object::digest::canonical(&value)),
        Value::Null => Err("a key is empty or null. Put it in quotes"),
        _ => Err("a key is a map or a list. Is this a template that has not been rendered?"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<(usize, Value)>, Remark> {
        parse(&decode(bytes.as_ref())?, &mut Budget::default(), &mut Vec::new())
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let text = "[0400, 0o17, 0x1F, 089, 1_000, 1e3, -.5, yes, Off, 'on', ~, 1.2.3, 2030-01-01, !!str 1, 9007199254740993, -inf]";
        let expected = json!([
            256,
            15,
            31,
            89.0,
            1000,
            1000.0,
            -0.5,
            true,
            false,
            "on",
            null,
            "1.2.3",
            "2030-01-01",
            "1",
            9_007_199_254_740_993_i64,
            "-inf"
        ]);
        assert_eq!(read(text).unwrap(), [(1, expected)]);
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "# only a comment\n---\n---\na: |\n  é\n  b\n---\nc: 1\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
        };
        let crlf = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in
            [text.into(), crlf.into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(read(bytes).unwrap(), [(4, json!({"a": "é\nb\n"})), (8, json!({"c": 1}))]);
        }
    }

    #[test]
    fn a_file_that_is_not_text_is_refused_with_its_line() {
        let error =
            |bytes: &[u8]| read(bytes).map_err(|error| (error.line, error.text)).unwrap_err();
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let (line, text) = error(&Vec::from_iter("a: 1".encode_utf16().flat_map(unit)));
            assert!(line == 1 && text.contains("UTF-16 with no byte order mark"), "{text}");
        }
        assert_eq!(
            error(b"a: 1\nb: \xe9"),
            (2, "this is not UTF-8. Save the file as UTF-8".to_owned())
        );
        assert!(error(b"\xff\xfea\x00b").1.contains("not UTF-16LE"));
    }

    #[test]
    fn json_may_be_a_stream_and_a_flow_mapping_is_yaml() {
        assert_eq!(read("{\"a\":\n1}\n\n{}").unwrap(), [(1, json!({"a": 1})), (4, json!({}))]);
        assert_eq!(read("{a: 1}").unwrap(), [(1, json!({"a": 1}))]);
    }

    #[test]
    fn merge_keys_and_aliases_are_expanded() {
        let documents = read("a: &a {p: 1, q: 1}\nb: {<<: [{p: 0}, *a], q: 2}").unwrap();
        assert_eq!(documents[0].1["b"], json!({"p": 0, "q": 2}));
    }

    #[test]
    fn an_alias_counts_for_what_it_would_take_to_write_out() {
        let anchor = String::from_iter((0..1000).map(|number| format!("k{number}: 1, ")));
        let text = |uses| format!("a: &a {{{anchor}}}\nb: [{}]", "*a, ".repeat(uses));
        assert_eq!(read(text(100)).unwrap()[0].1["b"][99]["k999"], 1);
        assert!(read(text(400)).unwrap_err().text.starts_with("aliases expand"));
    }

    #[test]
    fn nesting_counts_through_aliases() {
        let nested =
            |inner: &str, levels| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
        let text = |levels| format!("a: &a {}\nb: {}", nested("1", 50), nested("*a", levels));
        assert_eq!(depth(&read(text(49)).unwrap()[0].1), limits::NESTING);
        assert_eq!(check_limits(&text(50), Budget::default()), Err(remark(2, too_deep())));
    }

    #[test]
    fn an_error_gives_the_line_and_quotes_nothing() {
        let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
        for (text, line, start) in [
            (b"a: 1\nb: hunter2: c\n".to_vec(), 2, "invalid YAML"),
            (b"a: 1\nb: caf\xe9\n".to_vec(), 2, "this is not UTF-8"),
            (b"a: 1\nb: {{ .Values.b }}\n".to_vec(), 2, "a key is a map"),
            (b"{\"a\": 1,\n\"b\": \"hunter2".to_vec(), 2, "invalid JSON"),
            ("[".repeat(200).into_bytes(), 1, ""),
            (
                format!("a0: &a0 x\n{}", laughs.collect::<String>()).into_bytes(),
                13,
                "aliases expand",
            ),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.line == line && error.text.starts_with(start), "{error:?}");
            assert!(!error.text.contains("hunter2"));
        }
    }
}
