//! Building a release again, with other values in the place of its secret ones.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use trimtab_object::mask::Masker;

use super::{
    Concealer, MASK,
    trace::{Output, common_words, trace},
};
use crate::{
    Assembly, Error, Input, Package,
    details::{Details, Secrecy},
    helm::Drawing,
};

/// The most renderings that are spent on a chart that refuses some decoys.
const RENDERINGS: usize = 32;

/// The next character of the same class, so that a pattern which takes a value takes its decoy too.
fn next(character: char) -> char {
    let classes = ['0'..='0', '1'..='9', 'a'..='f', 'g'..='z', 'A'..='F', 'G'..='Z'];
    match classes.into_iter().find(|class| class.contains(&character)) {
        // No number begins with a zero that did not before.
        Some(_) if character == '0' => '5',
        Some(class) => class.clone().find(|later| *later > character).unwrap_or(*class.start()),
        None if character == 'é' => 'è',
        None if !character.is_ascii() => 'é',
        None => character,
    }
}

fn other_text(text: &str) -> String {
    // A chart may decode it, and then needs text.
    let decoded = STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let is_printable = |character: char| character.is_ascii_graphic() || " \n".contains(character);
    match decoded.filter(|decoded| decoded.len() > 3 && decoded.chars().all(is_printable)) {
        Some(decoded) => STANDARD.encode(other_text(&decoded)),
        None => Some(String::from_iter(text.chars().map(next)))
            .filter(|other| other != text)
            .unwrap_or_else(|| "x".repeat(text.len())),
    }
}

/// `values`, with another string or number of the same shape at each of `pointers`.
pub(super) fn with_decoys(values: &Value, pointers: &[String]) -> Value {
    let mut values = values.clone();
    for pointer in pointers {
        match values.pointer_mut(pointer) {
            Some(Value::String(text)) => *text = other_text(text),
            Some(Value::Number(number)) => {
                let digits = String::from_iter(number.to_string().chars().map(next));
                *number = digits.parse().unwrap_or(1.into());
            }
            _ => {}
        }
    }
    values
}

/// The file and the line that an error of Helm's names.
fn failed_template(error: &str) -> Option<&str> {
    error.split_whitespace().find(|word| word.contains("/templates/"))
}

impl Output {
    fn of(built: &Input) -> Self {
        let notes = built.details.iter().map(|details| &*details.notes).collect();
        Self { objects: built.objects().cloned().collect(), notes }
    }
}

impl Assembly<'_> {
    /// Which of the input is secret. It does not say yet which fields that reaches.
    fn secret_input(&self, input: &Input) -> Secrecy {
        let places = self.chart.and_then(|chart| chart.places).cloned().unwrap_or_default();
        Secrecy { places, decrypted: input.decrypted_texts(), ..Secrecy::default() }
    }

    /// What of `real`, which was built from `input`, came from secrets.
    pub(crate) async fn secrecy(&self, input: &Input, real: &Input) -> Result<Secrecy, Error> {
        let mut secrecy = self.secret_input(input);
        if !secrecy.is_empty() {
            let mut decoys =
                self.value_decoys(input, &secrecy.places.pointers(self.values())).await?;
            if !secrecy.decrypted.is_empty() {
                // A patch may select by an encrypted label. Then any field may be secret.
                decoys.push(
                    self.build_decoy(with_decoy_manifests(input), &[]).await.unwrap_or_default(),
                );
            }
            secrecy = trace(secrecy, self.values(), &Output::of(real), &decoys);
        }
        self.earlier.iter().for_each(|earlier| secrecy.succeed(&earlier.secrecy));
        Ok(secrecy)
    }

    async fn build_decoy(&self, input: Input, pointers: &[String]) -> Result<Output, Error> {
        let values = (!pointers.is_empty()).then(|| with_decoys(self.values(), pointers));
        Ok(Output::of(&Box::pin(self.build(input, values, &Drawing::default())).await?))
    }

    /// One rendering is enough, unless the chart refuses a decoy, as a schema's `enum` does. Then the
    /// values are halved until those that cannot change are left, and these are only searched for.
    async fn value_decoys(&self, input: &Input, pointers: &[String]) -> Result<Vec<Output>, Error> {
        let mut groups = Vec::from_iter((!pointers.is_empty()).then_some(pointers));
        let mut decoys = Vec::new();
        for _ in 0..RENDERINGS {
            let Some(group) = groups.pop() else { break };
            match self.build_decoy(input.clone(), group).await {
                Ok(output) => decoys.push(output),
                Err(_)
                    if input.bounds.deadline.is_some_and(|deadline| deadline <= Instant::now()) =>
                {
                    let why = "timed out while finding the fields that hold encrypted values";
                    return Err(Error(why.to_owned()));
                }
                Err(_) if group.len() > 1 => groups.extend(group.chunks(group.len().div_ceil(2))),
                Err(_) => {}
            }
        }
        // What has not been tried may have reached any field.
        decoys.extend((!groups.is_empty()).then(Output::default));
        Ok(decoys)
    }

    /// The error of the real build, less what it quotes of a secret in any form.
    pub(crate) async fn conceal(&self, input: &Input, Error(mut why): Error) -> Error {
        let secrecy = self.secret_input(input);
        let pointers = secrecy.places.pointers(self.values());
        if !secrecy.is_empty()
            && let Err(Error(other)) = self.build_decoy(with_decoy_manifests(input), &pointers).await
            // If the decoy has failed for a reason of its own, no word of the real one would be left.
            && failed_template(&other) == failed_template(&why)
        {
            why = common_words(&why, &[&other]);
        }
        Error(Masker::new(secrecy.texts(self.values())).replace(&why, MASK))
    }
}

fn with_decoy_manifests(input: &Input) -> Input {
    let mut input = input.clone();
    for document in input.documents.iter_mut().filter(|document| !document.encrypted.is_empty()) {
        document.object =
            with_decoys(&document.object, &document.encrypted.pointers(&document.object));
    }
    input
}

impl Package {
    /// Takes secrets out of the package's warnings and notes.
    pub fn conceal(&mut self, concealer: &Concealer) -> Result<(), Error> {
        for text in self.warnings.iter_mut().chain(&mut self.notes) {
            *text = concealer.text(text);
        }
        let Some(mut details) = self.details.take() else { return Ok(()) };
        details.secrecy.notes.get_or_insert_with(|| concealer.notes(&details.notes));
        self.set_details(Details {
            warnings: self.warnings.clone(),
            remarks: self.notes.clone(),
            ..details
        })
    }
}
