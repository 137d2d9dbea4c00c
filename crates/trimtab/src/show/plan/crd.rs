//! A CRD's changes as its users see them: versions and fields that come, go or are validated otherwise.

use std::collections::{BTreeMap, HashMap};

use trimtab_release::FieldChange;

use super::{FieldGroup, FieldId, Line, Mark, fields, some_of};
use crate::show::plural;

/// The same change to this many fields of one name, or more, is shown once.
const ALIKE: usize = 3;

/// Where in a CRD a change is.
struct Place<'a> {
    version: &'a str,
    /// The steps to a field of the resource, such as `.spec`, `.ports` and `[]`. `None` outside the schema.
    field: Option<Vec<String>>,
    /// The attribute of that field or version that changes, such as `maxLength`.
    attribute: &'a str,
}

/// Splits a field's name off a path. The name may have dots, so it ends where a keyword of the
/// schema begins.
fn split_name(path: &str) -> Option<(&str, &str)> {
    const KEYWORDS: [&str; 20] = [
        "type",
        "properties",
        "items",
        "additionalProperties",
        "description",
        "format",
        "default",
        "enum",
        "required",
        "pattern",
        "nullable",
        "min",
        "max",
        "exclusiveM",
        "anyOf",
        "allOf",
        "oneOf",
        "not",
        "title",
        "x-kubernetes-",
    ];
    let is_keyword =
        |at: &usize| KEYWORDS.iter().any(|keyword| path[at + 1..].starts_with(keyword));
    let dots = || path.match_indices('.').map(|(at, _)| at);
    let end = dots().find(is_keyword).or(dots().next())?;
    Some((&path[..end], &path[end + 1..]))
}

fn place(path: &str) -> Option<Place<'_>> {
    let (version, rest) = path.strip_prefix("spec.versions[name=")?.split_once("].")?;
    let Some(mut rest) = rest.strip_prefix("schema.openAPIV3Schema.") else {
        return Some(Place { version, field: None, attribute: rest });
    };
    let mut field = Vec::new();
    loop {
        let (step, next) = match rest.split_once('.') {
            Some(("properties", named)) if let Some((name, next)) = split_name(named) => {
                (format!(".{name}"), next)
            }
            Some(("items", next)) => ("[]".to_owned(), next),
            Some(("additionalProperties", next)) => (".*".to_owned(), next),
            _ => return Some(Place { version, field: Some(field), attribute: rest }),
        };
        field.push(step);
        rest = next;
    }
}

pub(super) fn is_in_schema(change: &FieldChange) -> bool {
    change.path.starts_with("spec.versions[name=")
}

/// A whole version, or one field of it with all that the field contains.
type Whole<'a> = (&'a str, Option<&'a [String]>);

impl Place<'_> {
    /// The version and the fields that contain this place, the outermost first.
    fn wholes(&self) -> impl Iterator<Item = Whole<'_>> {
        let steps = self.field.as_deref().unwrap_or_default();
        let fields = (1..=steps.len()).map(|length| Some(&steps[..length]));
        [None].into_iter().chain(fields).map(|field| (self.version, field))
    }

    /// Whether every version or field has this attribute. If so, adding or removing the attribute
    /// adds or removes its owner.
    fn is_essential(&self) -> bool {
        match self.field {
            None => self.attribute == "name",
            Some(_) => ["type", "x-kubernetes-int-or-string"].contains(&self.attribute),
        }
    }
}

fn name(version: &str, field: Option<&[String]>) -> String {
    let field = field.map(|steps| format!(" {}", steps.concat().trim_start_matches('.')));
    format!("{version}{}", field.unwrap_or_default().trim_end())
}

/// One change, in one place or in several.
#[derive(Default)]
struct Alike<'a> {
    /// The changed fields of the CRD that make up the change, by place.
    places: BTreeMap<String, Vec<FieldId>>,
    /// The attribute that changes. `None` if a whole version or field is added or removed.
    attribute: Option<(&'a str, &'a FieldChange)>,
}

/// The lines for the changes [to a CRD's versions](is_in_schema). Removals come first.
pub(super) fn entries(changes: &[(FieldId, &FieldChange)]) -> Vec<FieldGroup> {
    let mut entries = Vec::new();
    let mut placed = Vec::new();
    for &(id, change) in changes {
        match place(&change.path) {
            Some(place) => placed.push((id, change, place)),
            None => entries.push(FieldGroup::plain(id, change)),
        }
    }
    // A version or field is added or removed whole if an essential attribute is, and so is all else
    // in it.
    let mut wholes = HashMap::<Whole<'_>, Mark>::new();
    for (_, change, place) in placed.iter().filter(|(.., place)| place.is_essential()) {
        wholes.insert((place.version, place.field.as_deref()), fields::mark(change));
    }
    for (_, change, place) in &placed {
        for whole in place.wholes() {
            if wholes
                .get(&whole)
                .is_some_and(|known| *known != fields::mark(change) || *known == Mark::Change)
            {
                wholes.remove(&whole);
            }
        }
    }

    let (mut groups, mut descriptions) = (BTreeMap::<_, Alike<'_>>::new(), Vec::new());
    for (id, change, place) in &placed {
        let whole = place.wholes().find(|whole| wholes.contains_key(whole));
        let (field, attribute) = match whole {
            Some((_, field)) => (field, None),
            None if place.attribute == "description" => {
                descriptions.push(*id);
                continue;
            }
            None => (place.field.as_deref(), Some((place.attribute, *change))),
        };
        let order = match (fields::mark(change), attribute) {
            (Mark::Remove, None) => 0,
            (_, Some(("type" | "served" | "storage", _))) => 1,
            (_, None) => 2,
            _ => 3,
        };
        let what = attribute
            .map(|(name, change)| format!("{name} {:?} {:?}", change.before, change.after));
        let group = groups.entry((order, field.and_then(<[_]>::last), what)).or_default();
        group.attribute = attribute;
        group.places.entry(name(place.version, field)).or_default().push(*id);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|((order, ..), group)| {
        (*order, group.places.keys().map(|place| (place.matches('.').count(), place.clone())).min())
    });
    for ((order, last, _), Alike { places, attribute }) in groups {
        let noun = Some(if attribute.is_some() { "further change" } else { "further new field" });
        let is_pinned = order <= 1;
        let entry = |place: &str, remark: &str, fields: Vec<FieldId>| {
            let (lines, is_fold) = match attribute {
                Some((attribute, change)) => (
                    fields::lines(&format!("{place}: {attribute}"), change, remark),
                    fields.len() > 1,
                ),
                None => {
                    let mark = if order == 0 { Mark::Remove } else { Mark::Add };
                    let noun = if last.is_some() { "field" } else { "version" };
                    let size = plural(fields.len(), "attribute");
                    (
                        vec![Line::new(mark, 1, format_args!("{noun} {place}{remark}  ({size})"))],
                        true,
                    )
                }
            };
            FieldGroup { lines, fields, is_fold, is_pinned, noun, ..FieldGroup::default() }
        };
        if places.len() < ALIKE || order == 0 || last.is_none() {
            entries.extend(places.into_iter().map(|(place, fields)| entry(&place, "", fields)));
        } else {
            let shortest = some_of(places.keys().min_by_key(|place| place.len()), 1);
            let remark = format!(", and alike in {} more places", places.len() - 1);
            entries.push(entry(&shortest, &remark, places.into_values().flatten().collect()));
        }
    }
    if !descriptions.is_empty() {
        let lines = vec![Line::new(
            Mark::Fold,
            1,
            format_args!("{} changed", plural(descriptions.len(), "description")),
        )];
        entries.push(FieldGroup {
            lines,
            fields: descriptions,
            is_fold: true,
            is_pinned: true,
            ..FieldGroup::default()
        });
    }
    entries
}
