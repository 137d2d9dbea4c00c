//! Finding out whether a rendering has drawn a random value or read the clock.
//!
//! Most charts have such a call in a branch that is seldom taken, such as one for a password that is
//! not stored yet. So a mark is put ahead of each, and the gateway sees whether one is reached.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value;

use super::{files::Files, gateway::Mark};

/// The functions whose result does not follow from their arguments. Those for dates take the present
/// for an argument that is no time, and use the machine's time zone.
const FUNCTIONS: &[&str] = &[
    "ago",
    "bcrypt",
    "date",
    "dateInZone",
    "date_in_zone",
    "durationRound",
    "encryptAES",
    "genCA",
    "genCAWithKey",
    "genPrivateKey",
    "genSelfSignedCert",
    "genSelfSignedCertWithKey",
    "genSignedCert",
    "genSignedCertWithKey",
    "getHostByName",
    "htmlDate",
    "htmlDateInZone",
    "htpasswd",
    "mustToDate",
    "now",
    "randAlpha",
    "randAlphaNum",
    "randAscii",
    "randBytes",
    "randInt",
    "randNumeric",
    "shuffle",
    "toDate",
    "uuidv4",
];

const HOLE: &str = " _unknown_ ";

/// One `{{ … }}` of a template.
struct Action<'a> {
    start: usize,
    end: usize,
    words: Vec<&'a str>,
    strings: Vec<&'a str>,
}

/// Fields and variables come with their `.` or `$`.
fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it: char| !it.is_alphanumeric() && !"_.$".contains(it)).filter(|it| !it.is_empty())
}

/// `now.Unix` calls `now`.
fn is_volatile(word: &str) -> bool {
    word.split('.').next().is_some_and(|name| FUNCTIONS.contains(&name))
}

/// What is inside the string or the comment that `code` begins with, and the length of all of it.
fn quoted(code: &str) -> Option<(Range<usize>, usize)> {
    if let Some(comment) = code.strip_prefix("/*") {
        return Some((0..0, comment.find("*/")? + 4));
    }
    let mut characters = code.char_indices();
    let (_, quote) = characters.next()?;
    loop {
        match characters.next()? {
            (end, character) if character == quote => return Some((1..end, end + 1)),
            (_, '\\') if quote != '`' => drop(characters.next()),
            _ => {}
        }
    }
}

/// `None` if one does not end.
fn actions(template: &str) -> Option<Vec<Action<'_>>> {
    let (mut all, mut at) = (Vec::new(), 0);
    while let Some(offset) = template[at..].find("{{") {
        let mut action =
            Action { start: at + offset, end: 0, words: Vec::new(), strings: Vec::new() };
        at = action.start + 2;
        loop {
            let length = template[at..].find(['"', '`', '\'', '/', '}'])?;
            action.words.extend(words(&template[at..at + length]));
            at += length;
            let rest = &template[at..];
            if rest.starts_with("}}") {
                action.end = at + 2;
                break;
            }
            let (inside, length) = quoted(rest)?;
            // What is only searched for is never part of a result.
            let before = template[..at].trim_end().strip_suffix("contains");
            let is_needle = before.is_some_and(|it| it.ends_with([' ', '(', '{']));
            action.strings.extend((!is_needle).then_some(&rest[inside]));
            at += length;
        }
        all.push(action);
    }
    Some(all)
}

/// What stands between the braces in text that is no template itself, but may be given to `tpl`.
fn embedded(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{").skip(1).map(|rest| rest.split_once("}}").map_or(rest, |(code, _)| code))
}

/// Whether `text` could make such a call if it were given to `tpl`.
pub(super) fn has_embedded_call(text: &str) -> bool {
    embedded(text).flat_map(words).any(is_volatile)
}

/// Whether a string is a piece of an action, for the template to complete.
fn is_piece(string: &str) -> bool {
    string.rsplit_once("{{").is_some_and(|(_, rest)| !rest.contains("}}"))
        || embedded(string).any(|code| code.contains("%s") || code.contains("%v"))
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(map) => {
            map.iter().flat_map(|(key, it)| [vec![&**key], strings(it)].concat()).collect()
        }
        _ => Vec::new(),
    }
}

/// What the templates of a chart do, taken together.
#[derive(Default)]
struct Findings {
    /// Whether there is a call that cannot be marked.
    has_unmarked_call: bool,
    uses_tpl: bool,
    reads_files: bool,
    builds_actions: bool,
    has_call_in_string: bool,
}

impl Findings {
    /// Returns the template with its marks, if it needs any.
    fn mark(&mut self, template: &[u8]) -> Option<String> {
        let parsed = str::from_utf8(template).ok().and_then(|text| Some((text, actions(text)?)));
        self.has_unmarked_call |= parsed.is_none();
        let (text, actions) = parsed?;
        self.reads_files |= text.contains("Files");
        self.note_output(text, &actions);
        let (mut marked, mut copied) = (String::new(), 0);
        for Action { start, words, strings, .. } in actions {
            self.uses_tpl |= words.contains(&"tpl");
            self.has_call_in_string |= strings.iter().any(|string| has_embedded_call(string));
            if !words.iter().any(|word| is_volatile(word)) {
                continue;
            }
            // A mark ahead of an `else if` would be in the branch before it.
            self.has_unmarked_call |= words.first() == Some(&"else");
            let trims = text[start + 2..]
                .strip_prefix('-')
                .is_some_and(|it| it.starts_with(char::is_whitespace));
            marked += &text[copied..start];
            marked += &Mark::Volatile.action(if trims { "-" } else { "" });
            copied = start;
        }
        (!marked.is_empty()).then(|| marked + &text[copied..])
    }

    /// What a template prints may be given to `tpl` in its turn.
    fn note_output(&mut self, text: &str, actions: &[Action<'_>]) {
        // It has `HOLE` for what is not known here.
        let (mut printed, mut read) = (String::new(), 0);
        for Action { start, end, words, strings } in actions {
            printed += &text[std::mem::replace(&mut read, *end)..*start];
            match (&**words, &**strings) {
                ([], [literal]) => printed += literal,
                _ => {
                    printed += HOLE;
                    self.builds_actions |= strings.iter().any(|string| is_piece(string));
                }
            }
        }
        printed += &text[read..];
        self.has_call_in_string |= has_embedded_call(&printed);
        let has_hole = |action: &Action<'_>| action.words.contains(&HOLE.trim());
        self.builds_actions |= self::actions(&printed).is_none_or(|all| all.iter().any(has_hole));
    }
}

/// Marks the calls in the chart's templates. Returns whether no other call can be made.
pub(super) fn mark(chart: &mut Files, values: &Value) -> bool {
    let mut findings = Findings::default();
    let (mut settings, mut others) = (Vec::new(), Vec::new());
    chart.for_each(&mut |name, content| match name {
        "values.yaml" | "Chart.yaml" => settings.push(content.clone()),
        _ if !name.starts_with("templates/") => others.push(content.clone()),
        _ => *content = findings.mark(content).map_or_else(|| content.clone(), Into::into),
    });
    let is_suspect = |text: &str| match findings.builds_actions {
        true => words(text).any(is_volatile),
        false => has_embedded_call(text),
    };
    let is_suspect_file = |content: &Bytes| is_suspect(&String::from_utf8_lossy(content));
    let has_suspect = |value: &Value| strings(value).into_iter().any(is_suspect);
    // Templates do not see the comments of these.
    let has_suspect_value = |content: &Bytes| {
        serde_saphyr::from_slice(content).map_or(true, |value: Value| has_suspect(&value))
    };
    let may_call_through_tpl = || {
        findings.has_call_in_string
            || has_suspect(values)
            || settings.iter().any(|it| is_suspect_file(it) && has_suspect_value(it))
            || findings.reads_files && others.iter().any(is_suspect_file)
    };
    !(findings.has_unmarked_call || findings.uses_tpl && may_call_through_tpl())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::helm::files::File;

    /// The template with `!` for each mark, if that is all that can be called.
    fn marked(template: &str, values: &Value) -> Option<String> {
        let mut chart = Files::default();
        for (name, text) in [("templates/a.yaml", template), ("files/a", "{{ uuidv4 }}")] {
            chart.entries.insert(name.to_owned(), File::Plain(text.to_owned().into()));
        }
        let is_complete = mark(&mut chart, values);
        let File::Plain(text) = &chart.entries["templates/a.yaml"] else { return None };
        let text = String::from_utf8_lossy(text).replace(&Mark::Volatile.action(""), "!");
        is_complete.then(|| text.replace(&Mark::Volatile.action("-"), "-!"))
    }

    #[test]
    fn each_call_gets_a_mark_and_nothing_else_does() {
        for expected in [
            "a: !{{ randAlphaNum 5 | quote }} now",
            "a: -!{{- if eq (now.Year) 1 }}{{ end }} !{{-1|date \"}}\"}}",
            "{{ .Values.now }} {{ $date }} {{ \"now \\\" now\" }} {{/* now }} it's */}} {{ `now\\` }}",
            "{{ tpl .Values.a . }}",
            "{{ if contains \"{{\" .Values.a }}{{ tpl .Values.a . }}{{ end }}",
            "{{ tpl .Values.a . }} {{`{{`}} $labels.job {{`}}`}} {{ .Values.a }} now",
        ] {
            let template = expected.replace("-!", "").replace('!', "");
            assert_eq!(marked(&template, &json!({"a": "{{ .now }} now"})).unwrap(), expected);
        }
    }

    #[test]
    fn a_call_that_cannot_be_marked_leaves_a_doubt() {
        for (template, values) in [
            ("{{ if .a }}{{ else if randInt 0 2 }}{{ end }}", json!({})),
            ("{{ tpl .Values.a . }}", json!({"a": [{"b": "{{ now }}"}]})),
            ("{{ tpl \"{{ now }}\" . }}", json!({})),
            ("{{ tpl (printf \"{{ %s }}\" .Values.a) . }}", json!({"a": "now"})),
            ("{{ tpl (.Files.Get \"files/a\") . }}", json!({})),
            ("{{ \"a }}", json!({})),
            ("{{ tpl .a . }} {{`{{`}} now {{`}}`}}", json!({})),
            ("{{ tpl .a . }} {{`{{`}} {{ .Values.a }} {{`}}`}}", json!({"a": "now"})),
            ("{{ tpl (print \"{{\" .Values.a \"}}\") . }}", json!({"a": "now"})),
        ] {
            assert_eq!(marked(template, &values), None, "{template}");
        }
    }
}
