//! Rendering a chart again, with other values in the place of its secret ones.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use trimtab_object::mask::Masker;

use super::{
    Concealer, MASK,
    trace::{Output, common_words, trace},
};
use crate::{
    Error, Input, Package,
    details::{Details, Places, Secrecy},
    helm::{Cluster, Helm, Library, Lookups, Release},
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

/// How a chart is rendered, so that what comes of its secret values is known.
pub struct Tracing<'a> {
    pub helm: &'a Helm<'a>,
    /// `None` if the values are reused from a revision that does not say which were encrypted.
    pub places: Option<&'a Places>,
    /// The secrecy of the revision that this one follows.
    pub earlier: Option<&'a Secrecy>,
    pub library: &'a Library,
    pub release: Release<'a>,
    pub cluster: Option<&'a Cluster>,
    pub deadline: Option<Instant>,
}

impl Tracing<'_> {
    /// Adds the chart to `input`, and makes the package of the release `name`. No warning, note or error
    /// has a secret. It also returns what [`Input::render`] does.
    pub async fn package(
        &self,
        mut input: Input,
        name: &str,
    ) -> Result<(Package, Option<Lookups>), Error> {
        let (first, places) = (input.objects().count(), self.places.cloned().unwrap_or_default());
        let lookups = match input.render(self.helm, self.release, self.cluster).await {
            Ok(lookups) => lookups,
            Err(error) => return Err(self.conceal(error, &places).await),
        };
        let mut secrecy = Secrecy::default();
        if !places.is_empty() {
            let notes = input.chart.iter().map(|(_, details)| &*details.notes).collect();
            let real = Output { objects: input.objects().skip(first).cloned().collect(), notes };
            let decoys = self.decoys(&places).await?;
            secrecy = trace(places, self.helm.values(), &real, &decoys);
        }
        self.earlier.into_iter().for_each(|earlier| secrecy.succeed(earlier));
        let mut concealer = Concealer::default();
        if let Some((_, details)) = &mut input.chart {
            details.secrecy = secrecy;
            concealer = Concealer::of_details(details, self.places);
        }
        let package = input.package(name, self.release.namespace);
        let mut package = package.map_err(|Error(why)| Error(concealer.text(&why)))?;
        if !concealer.is_empty() {
            package.conceal(&concealer)?;
        }
        Ok((package, lookups))
    }

    async fn render(&self, pointers: &[String]) -> Result<Output, Error> {
        let values = with_decoys(self.helm.values(), pointers);
        let helm = Helm::with_values(self.helm.chart, values, self.library, self.deadline).await;
        let mut input = Input::new();
        input.render(&helm.map_err(Error)?, self.release, self.cluster).await?;
        let notes = input.chart.take().map(|(_, details)| details.notes).unwrap_or_default();
        Ok(Output { objects: input.into_objects().1, notes })
    }

    /// One rendering is enough, unless the chart refuses a decoy, as a schema's `enum` does. Then the
    /// values are halved until those that cannot change are left, and these are only searched for.
    async fn decoys(&self, places: &Places) -> Result<Vec<Output>, Error> {
        let pointers = places.pointers(self.helm.values());
        let mut groups = Vec::from_iter((!pointers.is_empty()).then_some(&pointers[..]));
        let mut decoys = Vec::new();
        for _ in 0..RENDERINGS {
            let Some(group) = groups.pop() else { break };
            match Box::pin(self.render(group)).await {
                Ok(output) => decoys.push(output),
                Err(_) if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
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

    /// The error of the real rendering, less what it quotes of a secret in any form.
    async fn conceal(&self, error: Error, places: &Places) -> Error {
        let (values, Error(mut why)) = (self.helm.values(), error);
        let pointers = places.pointers(values);
        if !pointers.is_empty()
            && let Err(Error(other)) = Box::pin(self.render(&pointers)).await
            // If the decoy has failed for a reason of its own, no word of the real one would be left.
            && failed_template(&other) == failed_template(&why)
        {
            why = common_words(&why, &[&other]);
        }
        Error(Masker::new(places.secret_texts(values)).replace(&why, MASK))
    }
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
