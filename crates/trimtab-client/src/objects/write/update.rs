//! Updating an object, where one apply is not always enough.
//!
//! The server is the judge of every hard case, through dry runs, so that none of them depends on
//! knowing a kind's fields or the wording of its errors.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use trimtab_object::{
    fault::{Fault, FaultKind},
    json::Fields,
    key::split_api_version,
    kinds,
    live::{FieldPath, Kept, Managers, Others, Verdict, ownership},
    manifest::Pointer,
    some_of,
};

use super::{Effect, Write};
use crate::{
    api::Error,
    objects::{
        faults,
        lists::{Memo, Scaled},
    },
};

/// What an update does beyond applying the manifest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Update {
    /// Take over the fields that Helm or kubectl installed.
    pub adopts: bool,
    /// Remove the fields that were added by hand.
    pub reverts_edits: bool,
    /// Do not keep a size that has grown.
    pub shrinks: bool,
    /// Leave a StatefulSet the Pods that it has, since their claims would go with them.
    pub keeps_scale: bool,
}

/// The most fields that are each tried as the cause of a refusal.
const SUSPECTS: usize = 32;

/// The live object, and its entries as they should be before the apply.
struct Current {
    object: Value,
    stored: Managers,
    managers: Managers,
}

impl Write<'_> {
    /// Applies the manifest over the live object that `verdict` is about.
    pub async fn update(&mut self, verdict: &Verdict, update: Update) -> Result<Effect, Error> {
        let manifest = self.manifest;
        let mut object = self.wanted().await?;
        object["metadata"]["uid"] = verdict.uid.as_str().into();
        object["metadata"]["resourceVersion"] = verdict.version.as_str().into();

        let must_read = update.adopts
            || self.dry_run
            || update.reverts_edits
            || self.served.has_scale
            || verdict.has_others
            || !manifest.controls.ignored.is_empty()
            || manifest.rules.has_update_rules(&object);
        if !must_read {
            match self.apply(&object).await {
                Err(error) if may_be_leftovers(&error, &manifest.api_version) => {}
                outcome => return outcome,
            }
        }
        let live: Value = self
            .collection()
            .get(self.key.name())
            .as_user(self.user)
            .send(self.client)
            .await?
            .json()?;
        if live.text("metadata.resourceVersion") != verdict.version.as_str() && !self.dry_run {
            return Ok(Effect::Stale);
        }
        let managers = Managers::seen_by(self.field_manager, &live);
        let mut current = Current { object: live, stored: managers.clone(), managers };
        let filled = self.filled_placeholders(&current, &object, update);
        self.take_over(&mut current, &object, &filled, update);
        self.leave_alone(&current, &mut object, filled, update).await?;
        if let Some(field) = (manifest.rules.sticky)(&current.object, &object) {
            self.validate_as_new(&object).await?;
            let message = format!("{field} cannot be removed: the field is immutable");
            return Ok(Effect::Failed(Fault { kind: FaultKind::Immutable, message }));
        }
        let effect = match self.commit(&mut current, &mut object).await {
            Err(error) if faults::names_fields(&error) => {
                self.diagnose_rejection(error, &mut current, &mut object).await?
            }
            outcome => outcome?,
        };
        Ok(match effect {
            Effect::Stored { object, is_full, notes, .. } => {
                Effect::Stored { object, is_full, notes, before: Some(current.object) }
            }
            Effect::Failed(mut fault) if fault.kind == FaultKind::Immutable => {
                let propagation =
                    manifest.rules.replacing.map(|choose| choose(&current.object, &object));
                if propagation == Some(kinds::Propagation::Background) {
                    fault.message += ". A replacement stops all its Pods at once, since the new selector does not select them";
                }
                Effect::Failed(fault)
            }
            other => other,
        })
    }

    /// The values that the manifest leaves empty, and that someone else has filled.
    fn filled_placeholders(
        &self,
        current: &Current,
        object: &Value,
        update: Update,
    ) -> Vec<Pointer> {
        let is_filled = |&[map, key]: &[&str; 2]| {
            let is_ours = current.managers.we_cover(&FieldPath::of_names([map, key]));
            !current.object[map][key].as_str().unwrap_or_default().is_empty()
                && (!is_ours || update.adopts)
        };
        let placeholders = self.manifest.rules.placeholders(object);
        placeholders.filter(is_filled).map(Pointer::of_keys).collect()
    }

    /// Claims the fields that should go with this apply, though they are not ours.
    fn take_over(
        &mut self,
        current: &mut Current,
        object: &Value,
        filled: &[Pointer],
        update: Update,
    ) {
        let manifest = self.manifest;
        let managers = &mut current.managers;
        let api_version = &*manifest.api_version;
        let is_served = |wanted: &str| {
            wanted == api_version
                || self.served.versions.iter().any(|version| version == split_api_version(wanted).1)
        };
        managers.migrate(is_served, api_version);
        // Others may have set a shared object's other fields for reasons of their own.
        if update.adopts && !manifest.controls.shared {
            let path = |pointer: &Pointer| {
                FieldPath::of_names(pointer.segments().iter().map(String::as_str))
            };
            managers.succeed_installers(
                manifest.rules,
                api_version,
                &Vec::from_iter(
                    filled
                        .iter()
                        .map(path)
                        .chain(ownership::defaulted_partition(&current.object, object)),
                ),
            );
        }
        let mut claims = if update.reverts_edits { managers.edits(manifest) } else { Vec::new() };
        if update.adopts && !manifest.controls.shared {
            claims.extend(trimtab_object::live::tracking::marks(&current.object));
        }
        // An account that someone else has set is theirs to keep.
        let mirror = manifest.rules.stale_mirror(&current.object, object);
        let is_dropped =
            |mirror: &String| managers.we_cover(&FieldPath::dotted(&format!("{mirror}Name")));
        claims.extend(mirror.filter(is_dropped).map(|mirror| FieldPath::dotted(&mirror)));
        if !claims.is_empty() {
            managers.claim(&claims, api_version);
        }
    }

    /// Keeps the live values of `pointers`, of what is other controllers', of ignored fields, of a size that has grown, and of a
    /// count that is not the manifest's to set.
    async fn leave_alone(
        &mut self,
        current: &Current,
        object: &mut Value,
        mut pointers: Vec<Pointer>,
        update: Update,
    ) -> Result<(), Error> {
        let manifest = self.manifest;
        let live = &current.object;
        let kept = Others::of(manifest, live, &current.stored).keep(live, object);
        self.notes
            .extend(kept.iter().map(|Kept { field, manager }| {
                format!("{field} keeps what {manager} has written")
            }));
        pointers.extend_from_slice(&manifest.controls.ignored);
        if let Some((size, note)) = manifest.rules.grown(live, object).filter(|_| !update.shrinks) {
            pointers.push(Pointer::dotted(size));
            self.notes.push(note);
        }
        if update.keeps_scale {
            pointers.extend(kinds::SCALE_FIELDS.map(Pointer::dotted));
            let (path, count) = (kinds::REPLICAS, live.at(kinds::REPLICAS));
            self.notes.push(format!("{path} stays at {count}, because claims would be deleted"));
        } else if self.served.has_scale {
            let definition =
                if manifest.rules.built_in { Value::Null } else { self.definition().await? };
            let path = definition.at("subresources.scale.specReplicasPath").as_str();
            let path = path.map_or(kinds::REPLICAS, |path| path.trim_start_matches('.'));
            let why = match object.at(path) {
                wanted if wanted == live.at(path) => None,
                // Dropping a field that only we own would reset it to 1.
                Value::Null => current
                    .managers
                    .we_cover(&FieldPath::dotted(path))
                    .then_some("the manifest no longer sets it"),
                _ => {
                    let count = FieldPath::dotted(path);
                    let holder = current.stored.owner(&count).map(|owner| &*owner.manager);
                    let is_default = holder.is_none() && *live.at(path) != 0;
                    let scaled = match is_default || current.stored.we_cover(&count) {
                        true => Scaled::ByUsOrByDefault,
                        false => Scaled::By(holder),
                    };
                    Memo::default()
                        .is_autoscaled(self.client, self.key, scaled)
                        .await?
                        .then_some("an autoscaler sets it")
                }
            };
            self.notes
                .extend(why.map(|why| format!("{path} stays at {}, because {why}", live.at(path))));
            pointers.extend(why.map(|_| Pointer::dotted(path)));
        }
        for pointer in &pointers {
            ownership::leave_alone(pointer, live, &current.managers, object);
        }
        Ok(())
    }

    /// Prepares the live object for the apply of `object`, which gets the new `resourceVersion`.
    async fn amend(&self, mut operations: Vec<Value>, object: &mut Value) -> Result<(), Error> {
        let version = &mut object["metadata"]["resourceVersion"];
        operations
            .push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let call = self
            .collection()
            .patch(self.key.name(), &operations.into())
            .param("fieldManager", self.field_manager);
        let reply = self.send(call.metadata_only()).await?.object()?;
        *version = reply.head().resource_version.as_str().into();
        Ok(())
    }

    /// Stores the claims, if there are any, and applies.
    async fn commit(&mut self, current: &mut Current, object: &mut Value) -> Result<Effect, Error> {
        if self.dry_run {
            return self.rehearse(current, object).await;
        }
        if current.managers != current.stored {
            let claim =
                json!({"op": "add", "path": "/metadata/managedFields", "value": current.managers});
            self.amend(vec![claim], object).await?;
            current.stored = current.managers.clone();
        }
        self.apply(object).await
    }

    /// A dry run cannot follow a claim that was not stored, so what the claims remove is worked out.
    async fn rehearse(&mut self, current: &Current, object: &mut Value) -> Result<Effect, Error> {
        trimtab_object::json::map_at(object, &["metadata"]).remove("resourceVersion");
        let outcome = self.apply(object).await;
        if current.managers == current.stored {
            return outcome;
        }
        let Ok(remade) = self.remade(object).await else { return outcome };
        let (mut after, notes) = match outcome {
            Ok(Effect::Stored { object, notes, .. }) => (object, notes),
            Err(error) if may_be_leftovers(&error, "") => {
                (remade.clone(), std::mem::take(&mut self.notes))
            }
            other => return other,
        };
        let leftovers = current.managers.leftovers(&current.object, object, &remade);
        for path in leftovers
            .iter()
            .filter(|path| current.managers.ours().is_some_and(|ours| ours.get(path).is_some()))
        {
            path.set(&mut after, path.get(&remade).cloned());
        }
        Ok(Effect::Stored { object: after, is_full: true, before: None, notes })
    }

    /// What the object would be if it were replaced whole by `object`.
    async fn remade(&self, object: &Value) -> Result<Value, Error> {
        let mut object = object.clone();
        // Some kinds refuse a replacement that names no version.
        if object.at("metadata.resourceVersion").is_null() {
            let live = self
                .collection()
                .get(self.key.name())
                .metadata_only()
                .as_user(self.user)
                .send(self.client)
                .await?
                .object()?;
            object["metadata"]["resourceVersion"] = live.head().resource_version.as_str().into();
        }
        self.collection()
            .replace(self.key.name(), &object)
            .dry_run()
            .as_user(self.user)
            .send(self.client)
            .await?
            .json()
    }

    /// The fields that cannot change, where the server has blamed all of `spec`.
    async fn narrow(&self, refusal: &Error, live: &Value, object: &Value) -> Vec<String> {
        let is_vague = faults::causes(refusal).iter().all(|cause| cause.field == "spec");
        let specs = [&live["spec"], &object["spec"]].into_iter().filter_map(Value::as_object);
        let names: BTreeSet<_> = specs.flat_map(|spec| spec.keys()).filter(|_| is_vague).collect();
        let mut fields = Vec::new();
        for name in names
            .into_iter()
            .filter(|name| live["spec"][name] != object["spec"][name])
            .take(SUSPECTS)
        {
            let mut trial = live.clone();
            trimtab_object::json::map_at(&mut trial, &["spec"])
                .insert(name.clone(), object["spec"][name].clone());
            let is_refused = |error: Error| faults::fields(&error) == faults::fields(refusal);
            fields.extend(
                self.remade(&trial).await.is_err_and(is_refused).then(|| format!("spec.{name}")),
            );
        }
        fields
    }

    /// The apply failed validation. Either a field that it leaves in place excludes one of ours, or
    /// a field cannot change, or the manifest is invalid.
    async fn diagnose_rejection(
        &mut self,
        refusal: Error,
        current: &mut Current,
        object: &mut Value,
    ) -> Result<Effect, Error> {
        let remade = match self.remade(object).await {
            Err(error) if error.code() != Some(422) => return Err(error),
            Err(_) => {
                self.validate_as_new(object).await?;
                // The check above leaves out the values that this would be about.
                if refusal.to_string().contains("already allocated") {
                    return Err(refusal);
                }
                let message = match &self.narrow(&refusal, &current.object, object).await[..] {
                    [] => faults::fields(&refusal),
                    fields => format!("{} cannot change", some_of(fields)),
                };
                return Ok(Effect::Failed(Fault { kind: FaultKind::Immutable, message }));
            }
            Ok(remade) => remade,
        };
        // An apply that drops a map's last field leaves a null, which no schema allows.
        let causes = faults::causes(&refusal).iter().map(|cause| &cause.field);
        let emptied: Vec<_> = causes
            .filter(|field| *object.at(field) == json!({}) && !current.object.at(field).is_null())
            .collect();
        if !emptied.is_empty() && self.dry_run {
            return Ok(Effect::Stored {
                object: remade,
                is_full: true,
                before: None,
                notes: Vec::new(),
            });
        } else if !emptied.is_empty() {
            let empty = |field: &&String| json!({"op": "replace", "path": format!("/{}", field.replace('.', "/")), "value": {}});
            self.amend(emptied.iter().map(empty).collect(), object).await?;
            return self.apply(object).await;
        }
        let metadata = FieldPath::dotted("metadata");
        let suspects = current.managers.leftovers(&current.object, object, &remade);
        let mut excluding = Vec::new();
        for path in suspects.into_iter().filter(|path| !path.starts_with(&metadata)).take(SUSPECTS)
        {
            let mut trial = object.clone();
            path.set(&mut trial, path.get(&current.object).cloned());
            match self.remade(&trial).await {
                Err(error) if error.code() == Some(422) => excluding.push(path),
                outcome => drop(outcome?),
            }
        }
        if excluding.is_empty() {
            return Err(refusal);
        }
        self.notes
            .push(format!("cleared, because the manifest excludes it: {}", some_of(&excluding)));
        current.managers.claim(&excluding, &self.manifest.api_version);
        self.commit(current, object).await
    }
}

/// Whether something in the live object, and not the manifest, may be why an apply failed. An entry
/// in a version that is no longer served gives 500.
fn may_be_leftovers(error: &Error, api_version: &str) -> bool {
    faults::names_fields(error)
        || error.code() == Some(500)
            && faults::classify(error, api_version).kind == FaultKind::Transient
            && !error.to_string().contains("failed calling webhook")
}
