//! Finding out whether a rendering has drawn a random value or read the clock.
//!
//! Most charts have such a call in a branch that is seldom taken, such as one for a password that is
//! not stored yet. So the gateway is told of each call that is reached: by `draws`, or by a mark that is put
//! ahead of it.
//!
//! `tpl` runs text that can come from anywhere: a value, a file, a Secret, or the base64 of one. So
//! each text is searched at the moment that it is given to `tpl`.

use super::{
    context::Reads,
    draws,
    files::Files,
    gateway::{Mark, Message},
    syntax,
    syntax::Edit,
};

/// The functions whose result may not follow from their arguments, besides those of `draws`. Those for dates
/// take the present for an argument that is no time, and use the machine's time zone.
const MARKED_FUNCTIONS: [&str; 10] = [
    "ago",
    "date",
    "dateInZone",
    "date_in_zone",
    "durationRound",
    "getHostByName",
    "htmlDate",
    "htmlDateInZone",
    "mustToDate",
    "toDate",
];

/// The template through which each text passes on its way to `tpl`.
const TPL_GUARD: &str = "trimtab.tpl";
/// The longest text whose calls are redirected on its way to `tpl`. It reaches the gateway in a URL.
const TPL_BYTES: usize = 32_000;

fn all_functions() -> impl Iterator<Item = &'static str> {
    draws::names().chain(MARKED_FUNCTIONS)
}

/// Whether `text` names such a function anywhere.
pub(super) fn is_named_in(text: &str) -> bool {
    let words = text.split(|character| !syntax::is_in_word(character));
    let mut names = words.filter_map(|word| word.split('.').next());
    names.any(|name| all_functions().any(|function| function == name))
}

/// Defines the templates that a marked chart includes.
///
/// [`TPL_GUARD`] prints its text. It reaches a mark, and has the text marked too, if that calls such a
/// function, calls `tpl` in its turn, or reads a part of the context that the chart is not known to read.
pub(super) fn definitions(reads: Reads) -> String {
    let literal = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"#;
    let ahead_of_call = format!(r#"\{{\{{(?:(?:[^}}"'`]|{literal})*[^\w.$}}"'`])?"#);
    let functions = Vec::from_iter(all_functions()).join("|");
    let mut pattern = format!(r"{ahead_of_call}(?:tpl|{functions})\b");
    if !reads.capabilities {
        pattern += "|Capabilities";
    }
    if !reads.operation {
        pattern += r#"|IsUpgrade|IsInstall|"Release"|\.Release(?:[^.\w]|\.[^NS])"#;
    }
    let (pattern, mark) = (serde_json::Value::from(pattern), Mark::Volatile.action(""));
    let search = format!(r#"{{{{ if and (contains "{{{{" .) (regexMatch {pattern} .) }}}}"#);
    let send = Message::Text.send(".");
    let mark_text =
        format!("{{{{ if lt (len .) {TPL_BYTES} }}}}{{{{ $text = ({send}).value }}}}{{{{ end }}}}");
    let body = format!("{{{{ $text := . }}}}{search}{mark}{mark_text}{{{{ end }}}}{{{{ $text }}}}");
    format!(r#"{{{{ define "{TPL_GUARD}" }}}}{body}{{{{ end }}}}{}"#, draws::definitions())
}

/// Whether an error of Helm's speaks of what was added to the chart.
pub(super) fn is_quoted_in(error: &str) -> bool {
    [TPL_GUARD, "trimtab.draw"].iter().any(|name| error.contains(name))
}

/// A template, with its marks.
pub(super) struct Marked {
    pub(super) text: String,
    /// Whether it can make no call that the gateway is not told of.
    is_complete: bool,
}

pub(super) fn marked(file: &str, template: &str) -> Marked {
    let Some(actions) = syntax::actions(template) else {
        return Marked { text: template.to_owned(), is_complete: false };
    };
    let (mut edits, mut is_complete) = (draws::redirections(file, &actions), true);
    for action in &actions {
        if action.words().any(|word| MARKED_FUNCTIONS.contains(&word)) {
            let trim = if action.trims_before { "-" } else { "" };
            match action.words().next() {
                // A mark ahead of an `else if` would be in the branch before it.
                Some("else") => is_complete = false,
                _ => edits.push(Edit::insert(action.start, Mark::Volatile.action(trim))),
            }
        }
        for call in action.calls("tpl") {
            is_complete &= !call.arguments.is_empty();
            if let Some(text) = call.arguments.first() {
                edits.push(Edit::insert(text.start, format!(r#"(include "{TPL_GUARD}" "#)));
                edits.push(Edit::insert(text.end, ")"));
            }
        }
    }
    Marked { text: syntax::edited(template, edits), is_complete }
}

/// Marks the calls in the chart's templates. Returns whether no other call can be made.
pub(super) fn mark(chart: &mut Files) -> bool {
    let mut is_complete = true;
    chart.for_each(&mut |name, content| {
        if name.starts_with("templates/") {
            let marked = str::from_utf8(content).ok().map(|template| marked(name, template));
            is_complete &= marked.as_ref().is_some_and(|marked| marked.is_complete);
            marked.into_iter().for_each(|marked| *content = marked.text.into());
        }
    });
    is_complete
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_gets_a_mark_and_nothing_else_does() {
        // `!` stands for a mark, and `<` and `>` for the guard.
        for expected in [
            "a: !{{ ago .a | quote }} now",
            "a: -!{{- if eq (toDate .a .b).Year 1 }}{{ end }} !{{-1|date \"}}\"}}",
            "{{ .Values.now }} {{ $date }} {{ \"now \\\" now\" }} {{/* now }} it's */}} {{ `now\\` }}",
            "{{ tpl <.Values.a> . }} {{ . | tpl <\"{{ now }}\">}} {{ .tpl $tpl \"tpl\" }} tpl",
            "{{- tpl <(tpl <(index . \")\").a.b> $ | b64dec)> $ -}}",
        ] {
            let template = expected.replace("-!", "").replace(['!', '<', '>'], "");
            let expected = expected
                .replace("-!", &Mark::Volatile.action("-"))
                .replace('!', &Mark::Volatile.action(""))
                .replace('<', "(include \"trimtab.tpl\" ")
                .replace('>', ")");
            let Marked { text, is_complete } = marked("a.yaml", &template);
            assert_eq!((text, is_complete), (expected, true));
        }
    }

    #[test]
    fn a_call_that_cannot_be_marked_leaves_a_doubt() {
        for template in ["{{ if .a }}{{ else if ago .b }}{{ end }}", "{{ \"a }}", "{{ tpl }}"] {
            assert!(!marked("a.yaml", template).is_complete, "{template}");
        }
    }
}
