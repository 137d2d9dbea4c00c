//! Finding out whether a rendering has drawn a random value or read the clock.
//!
//! Most charts have such a call in a branch that is seldom taken, such as one for a password that is
//! not stored yet. So a mark is put ahead of each, and the gateway sees whether one is reached.
//!
//! `tpl` runs text that can come from anywhere: a value, a file, a Secret, or the base64 of one. So
//! each text is searched at the moment that it is given to `tpl`.

use super::{context::Reads, files::Files, gateway::Mark, syntax, syntax::Edit};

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

/// The template through which each text passes on its way to `tpl`.
pub(super) const TPL_GUARD: &str = "trimtab.tpl";

/// `now.Unix` calls `now`.
fn is_volatile(word: &str) -> bool {
    word.split('.').next().is_some_and(|name| FUNCTIONS.contains(&name))
}

/// Whether `text` names such a function anywhere.
pub(super) fn is_named_in(text: &str) -> bool {
    text.split(|character| !syntax::is_in_word(character)).any(is_volatile)
}

/// Defines [`TPL_GUARD`]. It prints its text, and reaches a mark if that text calls such a function,
/// calls `tpl` in its turn, or reads a part of the context that the chart is not known to read.
pub(super) fn define_guard(reads: Reads) -> String {
    let literal = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"#;
    let ahead_of_call = format!(r#"\{{\{{(?:(?:[^}}"'`]|{literal})*[^\w.$}}"'`])?"#);
    let mut pattern = format!(r"{ahead_of_call}(?:tpl|{})\b", FUNCTIONS.join("|"));
    if !reads.capabilities {
        pattern += "|Capabilities";
    }
    if !reads.operation {
        pattern += r#"|IsUpgrade|IsInstall|"Release"|\.Release(?:[^.\w]|\.[^NS])"#;
    }
    let (pattern, mark) = (serde_json::Value::from(pattern), Mark::Volatile.action(""));
    let search = format!(r#"{{{{ if and (contains "{{{{" .) (regexMatch {pattern} .) }}}}"#);
    format!(r#"{{{{ define "{TPL_GUARD}" }}}}{search}{mark}{{{{ end }}}}{{{{ . }}}}{{{{ end }}}}"#)
}

/// The template with its marks. `None` if it has a call that cannot be marked.
fn marked(template: &str) -> Option<String> {
    let mut edits = Vec::new();
    for action in syntax::actions(template)? {
        if action.words().any(is_volatile) {
            // A mark ahead of an `else if` would be in the branch before it.
            action.words().next().filter(|word| *word != "else")?;
            let trim = if action.trims_before { "-" } else { "" };
            edits.push(Edit::insert(action.start, Mark::Volatile.action(trim)));
        }
        for call in action.calls("tpl") {
            let text = call.arguments.first()?;
            edits.push(Edit::insert(text.start, format!(r#"(include "{TPL_GUARD}" "#)));
            edits.push(Edit::insert(text.end, ")"));
        }
    }
    Some(syntax::edited(template, edits))
}

/// Marks the calls in the chart's templates. Returns whether no other call can be made.
pub(super) fn mark(chart: &mut Files) -> bool {
    let mut is_complete = true;
    chart.for_each(&mut |name, content| {
        if name.starts_with("templates/") {
            match str::from_utf8(content).ok().and_then(marked) {
                Some(template) => *content = template.into(),
                None => is_complete = false,
            }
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
            "a: !{{ randAlphaNum 5 | quote }} now",
            "a: -!{{- if eq (now.Year) 1 }}{{ end }} !{{-1|date \"}}\"}}",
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
            assert_eq!(marked(&template).unwrap(), expected);
        }
    }

    #[test]
    fn a_call_that_cannot_be_marked_leaves_a_doubt() {
        for template in ["{{ if .a }}{{ else if randInt 0 2 }}{{ end }}", "{{ \"a }}", "{{ tpl }}"]
        {
            assert_eq!(marked(template), None, "{template}");
        }
    }
}
