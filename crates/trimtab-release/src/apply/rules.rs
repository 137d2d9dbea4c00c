//! Keeping a release's rules for an `apply` that gives none.

use kube::Client;
use trimtab_driver::Scope;
use trimtab_input::Input;
use trimtab_rollout::{
    identity::ReleaseId,
    records::{Part, Record, Records},
};

use crate::{
    call::{Doing, Error},
    releases::Releases,
    stored,
};

impl Releases {
    /// Gives `input` the rules that the release was last applied with, unless it has been given its own.
    /// [`package_chart`](Self::package_chart) does this itself.
    pub async fn keep_rules(&self, input: &mut Input, name: &str) -> Result<(), Error> {
        let Some(id) = name.parse::<ReleaseId>().ok().filter(|_| input.omits_rules()) else {
            return Ok(());
        };
        let scope = Scope::One(id.clone());
        let store = self.shared(scope.clone()).store;
        let read = store.read_once(&scope, &[Record::Deployment]).await;
        read.doing(format!("read the release {id}"))?;
        keep_rules_of(&self.client, input, &store.records(&id).unwrap_or_default()).await
    }
}

pub(crate) async fn keep_rules_of(
    client: &Client,
    input: &mut Input,
    records: &Records,
) -> Result<(), Error> {
    let deployment = records.live_deployment().filter(|_| input.omits_rules());
    let Some((deployment, source)) =
        deployment.and_then(|deployment| Some((deployment, deployment.source()?)))
    else {
        return Ok(());
    };
    let Some(bundles) = &source.rules else { return Ok(()) };
    let spec = &deployment.record.spec.template.spec;
    let Some(rules) = stored::rules(client, spec, &source).await? else {
        return Err(Error::Refused(vec![format!(
            "the rules that {} was last applied with are lost. Pass them with --rules, or pass --reset-rules",
            deployment.record.name()
        )]));
    };
    // A team can store anything, so rules that are reused from the records keep their recorded
    // author.
    let author = (!bundles.is_empty()).then(|| records.authorship([], &Part::all(spec, &source)));
    Ok(input.keep_rules(&rules, author)?)
}
