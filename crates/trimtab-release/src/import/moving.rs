//! Making a cluster-wide release a namespaced one.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use trimtab_client::api::Collection;
use trimtab_input::{Package, Purpose};
use trimtab_object::{
    json::{Fields, map_at},
    names::control,
    some_of,
};
use trimtab_rollout::{
    api::{Account, Mode, RevisionSource},
    bundle::Bundle,
    identity::ReleaseId,
    planner::teardown::Options,
    records::{Authorship, Membership, named_secrets},
};

use crate::{
    apply,
    call::{Doing, Ending, Error, Flags, Listener},
    delete,
    delete::Objects,
    releases::Releases,
    session::{READING, Session, limit::Wait},
    status::Status,
};

impl Releases {
    /// Makes the template of a cluster-wide release revision 1 of the release of that name in its
    /// namespace, and deletes the old records. The objects get another label, and nothing else changes.
    /// Values, notes and hooks are carried over, but earlier revisions are not.
    pub async fn move_to_namespace(
        &self,
        name: &str,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let limit = wait.begin();
        let old = self.open_within(name, limit).await?;
        let package = limit.bound(&self.client, READING, namespaced_copy(&old)).await?;
        let new = limit.bound(&self.client, READING, self.open_for(&package)).await?;
        if new
            .records()?
            .deployment
            .is_some_and(|deployment| deployment.hash != package.template.hash())
        {
            return Err(Error::Refused(vec![format!("there is another release {}", package.id)]));
        }
        let flags = Flags {
            adopt: true,
            message: Some("moved from a cluster-wide release".to_owned()),
            ..Flags::default()
        };
        let outcome = apply::roll_out(self, new, &package, &flags, limit, listen).await?;
        let left = super::helm::unadopted(self, &package, &flags);
        let left = limit.bound(&self.client, "checking the move. Move again", left).await?;
        if !matches!(outcome.0, Ending::RolledOut | Ending::Unchanged) || !left.is_empty() {
            let which = if left.is_empty() { "its objects".to_owned() } else { some_of(&left) };
            let why =
                format!("{} has not taken {which}, so {name} is kept. Move again", package.id);
            return Err(Error::Stuck { why, status: Box::new(outcome.1) });
        }
        let old = self.open_within(name, limit).await?;
        delete::tear_down(old, Objects::Orphan, Options::default(), limit, listen).await?;
        Ok(outcome)
    }
}

/// Whether a bundle's line is the Namespace that `--create-namespace` adds, which no release deletes.
fn is_shared_namespace(line: &[u8], name: &str) -> bool {
    serde_json::from_slice::<Value>(line).is_ok_and(|entry| {
        let object = &entry["object"];
        (object.text("kind"), object.text("metadata.name")) == ("Namespace", name)
            && object.annotation(control::SHARED) == Some("true")
    })
}

async fn namespaced_copy(session: &Session) -> Result<Package, Error> {
    let (name, records) = (&session.id, session.existing()?);
    let refuse = |why: &str| Error::Refused(vec![format!("{name} {why}")]);
    if name.namespace().is_some() {
        return Err(refuse("is namespaced already"));
    }
    let deployment = records.live_deployment().ok_or_else(|| refuse("has no deployment"))?;
    let is_settled = records.current().is_some_and(|set| set.is_completed())
        && records.unfinished().count() == 1;
    if !is_settled {
        return Err(refuse("has a rollout that has not finished. Finish it, or roll back"));
    }
    let pauses = records.pauses();
    let mut pauses = pauses.objects.values().chain([&pauses.release]);
    if records.mode() != Mode::Enforce || pauses.any(|pause| pause.holds_at(jiff::Timestamp::now()))
    {
        return Err(refuse("has a pause, or is not in Enforce mode"));
    }
    let namespace = records.default_namespace().ok_or_else(|| refuse("names no namespace"))?;
    let id = ReleaseId::of_deployment(&format!("{namespace}/{name}")).map_err(Error::NotFound)?;

    let mut template = deployment.record.spec.template.clone();
    let mut source = deployment.source().unwrap_or_default();
    // The copy would be in no stack, and so would pass for a release with no secrets.
    if source.encrypted.is_none()
        && !source.details.is_empty()
        && Membership::of(&records).is_some()
    {
        return Err(refuse(
            "does not say which of its values were encrypted. Run `trimtab stack apply` first",
        ));
    }
    let user = template.spec.service_account.as_ref().map(Account::user);
    let mut copies = BTreeMap::new();
    for (home, name) in named_secrets(&template.spec, Some(source.clone())) {
        let get = Collection::of::<Secret>(Some(&home)).get(&name).as_user(user.as_deref());
        let secret = get.send(&session.shared.client).await.and_then(|reply| reply.json());
        let copy = Bundle::copied(&secret.doing(format!("read the bundle {name}"))?, &id, |line| {
            !is_shared_namespace(line, namespace)
        })
        .map_err(|why| refuse(&format!("names the Secret {home}/{name}, which {why}")))?;
        copies.extend(copy.map(|copy| (name, copy)));
    }
    let rename = |name: &mut String| {
        if let Some(copy) = copies.get(name) {
            name.clone_from(&copy.name);
        }
    };
    let mut phases = template.spec.phases().to_vec();
    for bundles in phases.iter_mut().filter_map(|phase| phase.bundles.as_mut()) {
        bundles.retain(|bundle| copies.contains_key(&bundle.name));
        for bundle in bundles {
            rename(&mut bundle.name);
            bundle.namespace = Some(namespace.to_owned());
        }
    }
    phases.retain(|phase| phase.bundles.as_ref().is_none_or(|bundles| !bundles.is_empty()));
    let beside = source.hooks.values_mut().chain(&mut source.rules).flatten();
    beside.chain(&mut source.details).for_each(rename);
    template.spec.phases = Some(phases.into());
    template.spec.record_namespace = Some(namespace.to_owned());

    let mut settings = std::mem::take(map_at(&mut json!(deployment.record.spec), &[]));
    settings.retain(|field, _| field != "template" && field != "approvedPlan");
    Ok(Package {
        source: RevisionSource { template_hash: template.hash(), ..source },
        bundles: copies.into_values().collect(),
        settings,
        purpose: Purpose::Move,
        authorship: Authorship::Caller,
        ..Package::rollback(&id, template)
    })
}
