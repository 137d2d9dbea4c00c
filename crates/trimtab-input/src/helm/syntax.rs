//! As much of the syntax of Go's templates as it takes to find a call and its arguments.

use std::ops::Range;

/// One `{{ … }}` of a template.
pub(super) struct Action<'a> {
    pub(super) start: usize,
    /// Whether it takes away the white space ahead of it.
    pub(super) trims_before: bool,
    /// Its words, literals, parentheses and pipes, each with its place in the template.
    pub(super) tokens: Vec<(usize, &'a str)>,
}

/// The places of a function's name, and of the arguments that are written after it.
pub(super) struct Call {
    pub(super) name: Range<usize>,
    pub(super) arguments: Vec<Range<usize>>,
}

/// Fields and variables come with their `.` or `$`.
pub(super) fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_.$".contains(character)
}

/// The length of the literal that `code` begins with.
fn literal_length(code: &str) -> Option<usize> {
    let mut characters = code.char_indices();
    let (_, quote) = characters.next()?;
    loop {
        match characters.next()? {
            (end, character) if character == quote => return Some(end + 1),
            (_, '\\') if quote != '`' => drop(characters.next()),
            _ => {}
        }
    }
}

/// Each action of `template`. `None` if an action does not end.
pub(super) fn actions(template: &str) -> Option<Vec<Action<'_>>> {
    let (mut all, mut at) = (Vec::new(), 0);
    while let Some(offset) = template[at..].find("{{") {
        let (start, mut tokens) = (at + offset, Vec::new());
        at = start + 2;
        let after_hyphen = template[at..].strip_prefix('-');
        let trims_before = after_hyphen.is_some_and(|rest| rest.starts_with(char::is_whitespace));
        while !template[at..].starts_with("}}") {
            let rest = &template[at..];
            let (length, is_token) = match rest.chars().next()? {
                '/' => (rest.strip_prefix("/*")?.find("*/")? + 4, false),
                '"' | '`' | '\'' => (literal_length(rest)?, true),
                '(' | ')' | '|' => (1, true),
                first if is_in_word(first) => (rest.find(|next| !is_in_word(next))?, true),
                other => (other.len_utf8(), false),
            };
            tokens.extend(is_token.then(|| (at, &rest[..length])));
            at += length;
        }
        all.push(Action { start, trims_before, tokens });
    }
    Some(all)
}

impl<'a> Action<'a> {
    pub(super) fn words(&self) -> impl Iterator<Item = &'a str> {
        self.tokens.iter().map(|(_, token)| *token).filter(|token| token.starts_with(is_in_word))
    }

    /// `now.Unix` calls `now`.
    pub(super) fn calls(&self, function: &str) -> impl Iterator<Item = Call> {
        let is_call = move |token: &str| token.split('.').next() == Some(function);
        let named = self.tokens.iter().enumerate().filter(move |(_, (_, token))| is_call(token));
        named.map(|(index, (start, _))| Call {
            name: *start..start + function.len(),
            arguments: arguments(&self.tokens[index + 1..]),
        })
    }
}

/// The operands that `tokens` begin with, up to the end of their command.
fn arguments(tokens: &[(usize, &str)]) -> Vec<Range<usize>> {
    let (mut all, mut depth) = (Vec::<Range<usize>>::new(), 0_usize);
    for &(start, token) in tokens {
        if depth == 0 && [")", "|"].contains(&token) {
            break;
        }
        // A field of a result, as in `(first .).name`, follows with no space.
        match all.last_mut().filter(|last| depth > 0 || last.end == start) {
            Some(last) => last.end = start + token.len(),
            None => all.push(start..start + token.len()),
        }
        depth = depth + usize::from(token == "(") - usize::from(token == ")");
    }
    all
}

/// Text that takes the place of a part of a template.
pub(super) struct Edit {
    pub(super) place: Range<usize>,
    pub(super) text: String,
}

impl Edit {
    pub(super) fn insert(at: usize, text: impl Into<String>) -> Self {
        Self { place: at..at, text: text.into() }
    }
}

/// The places of `edits` must not overlap.
pub(super) fn edited(template: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| (edit.place.start, edit.place.end));
    let (mut result, mut copied) = (String::new(), 0);
    for Edit { place, text } in edits {
        result += &template[copied..place.start];
        result += &text;
        copied = place.end;
    }
    result + &template[copied..]
}
