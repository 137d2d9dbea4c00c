//! Rendering a chart with the user's own `helm`, as `helm install` or `helm upgrade` would.
//!
//! `helm template` alone falls short: it prints neither notes nor values, knows no kind that the chart
//! is about to define, and does not say what its result depends on. So:
//!
//! 1. `library` gets the chart's `files`, with its `dependencies`, and `values` has Helm merge the values.
//! 2. Helm renders a copy of the chart. `report` adds a template to it that prints the notes and
//!    which `crds/` count. `volatile` and `draws` mark each call that draws a random value or reads the clock.
//! 3. Helm reaches the cluster through `gateway`, which sees each `lookup` and each mark.
//! 4. `output` takes the result apart.
//!
//! With no cluster, `generated` refuses a chart that needs `lookup` to keep a password. `recorded` finds out what
//! Helm's record of a release does not say of its values.

mod asked;
mod chart;
mod cluster;
mod context;
mod dependencies;
mod draws;
mod echo;
mod exact;
mod files;
mod gateway;
mod generated;
mod library;
mod login;
mod object_value;
mod output;
mod recorded;
mod report;
mod schema;
mod set;
mod sources;
mod syntax;
mod values;
mod volatile;

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

pub use self::{
    asked::Asked,
    chart::{Chart, Pin, Pins, Remote, without_login},
    cluster::{Cluster, Kind, Lookups},
    exact::Exact,
    library::{Fetched, Library, Preference},
    login::Login,
    object_value::{DataKind, ObjectValue},
    recorded::RecordedValues,
    set::{ValueKey, typed_as_by_set},
    values::overlay,
};
use self::{
    context::Reads,
    echo::Echo,
    files::Files,
    gateway::{Gateway, Observed},
    library::Opened,
    values::Values,
};
pub(crate) use self::{
    draws::{Draw, Drawing, Others},
    exact::ValueTypes,
    files::CrdFile,
    output::SOURCE_COMMENT,
    report::Report,
};
use crate::program::{Bounds, Network, Output};

/// The release, as the chart sees it.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub revision: Revision,
}

/// What a chart reads as `.Release.Revision` and `.Release.IsUpgrade`. It is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub number: i64,
    pub is_upgrade: bool,
}

impl Revision {
    pub const FIRST: Self = Self { number: 1, is_upgrade: false };

    pub fn upgrade(number: i64) -> Self {
        Self { number, is_upgrade: true }
    }
}

/// A chart and its values, ready to be rendered.
pub struct Helm<'a> {
    pub chart: &'a Chart,
    runner: Runner,
    files: Files,
    /// The digest of the chart's archive, if it was fetched.
    archive: Option<String>,
    values: Values,
    facts: OnceLock<ChartFacts>,
    has_looked_up: AtomicBool,
}

/// What has to be known of a chart with its values, to tell whether a stored rendering still holds. It is
/// a stored format, so that a pinned chart need not be fetched for that.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartFacts {
    /// The digest of the chart's archive, if it was fetched.
    pub archive: Option<String>,
    /// The digest of its files.
    pub files: String,
    /// Whether it can tell an install from an upgrade, or one revision from the next.
    pub reads_operation: bool,
    pub reads_capabilities: bool,
    /// The API groups that it names, if it looks at `.Capabilities.APIVersions`.
    pub groups: BTreeSet<String>,
}

pub(crate) struct Rendered {
    /// The manifests and the hooks, as Helm prints them.
    pub manifests: String,
    pub report: Report,
    pub warnings: Vec<String>,
    /// All that the chart asked of the cluster. `None` if the result may depend on more.
    pub lookups: Option<Lookups>,
    /// All that the chart asked of the cluster, whatever else the result depends on.
    pub answers: Lookups,
    /// The random values that the chart drew. `None` if it could not be rendered with its marks.
    pub draws: Option<Vec<Draw>>,
}

/// Helm lives for a moment, and by default spends a fifth of it collecting garbage. With these settings it
/// collects less often, until it has a large heap. The user's own settings take precedence.
const GO_RUNTIME: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "512MiB")];

struct Runner {
    /// A folder that only its owner can read. Of the values that were given, it holds only those
    /// that are not UTF-8, which Helm takes from nothing but a file.
    scratch: TempDir,
    bounds: Bounds,
}

fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value.into());
    flag
}

pub(crate) fn unwritable(error: std::io::Error) -> String {
    format!("cannot write to the temporary folder: {error}")
}

impl Runner {
    fn new(bounds: Bounds) -> Result<Self, String> {
        Ok(Self { scratch: crate::private_folder()?, bounds })
    }

    async fn run(&self, helm: Command, input: Option<&[u8]>) -> Result<Output, String> {
        self.run_with(helm, input, Network::Unneeded).await
    }

    /// Runs a command that asks a repository or a registry.
    async fn fetch(&self, helm: Command) -> Result<Output, String> {
        self.run_with(helm, Some(&[]), Network::Needed).await
    }

    async fn run_with(
        &self,
        mut helm: Command,
        input: Option<&[u8]>,
        network: Network,
    ) -> Result<Output, String> {
        let is_unset =
            |name: &str| self.bounds.sandbox.is_some() || std::env::var_os(name).is_none();
        helm.envs(GO_RUNTIME.into_iter().filter(|(name, _)| is_unset(name)));
        let output = self.bounds.run(helm, input, network).await?;
        output.ok_or_else(|| "--helm needs helm on the PATH".to_owned())
    }
}

impl<'a> Helm<'a> {
    fn new(
        chart: &'a Chart,
        runner: Runner,
        Opened { files, archive }: Opened,
        values: Values,
    ) -> Self {
        let (facts, has_looked_up) = Default::default();
        Self { chart, runner, files, archive, values, facts, has_looked_up }
    }
    /// Reads the chart and merges its values. `reused` are the values to start from.
    pub async fn prepare(
        chart: &'a Chart,
        reused: Option<Exact>,
        deadline: Option<Instant>,
    ) -> Result<Self, String> {
        let runner = Runner::new(Bounds::until(deadline))?;
        let (values, opened) = futures::try_join!(
            Values::merge(&runner, chart, reused),
            library::open_as_it_is(&runner, chart)
        )?;
        Ok(Self::new(chart, runner, opened, values))
    }

    /// For `values` that are merged already. The chart's own flags for values are not used.
    pub async fn with_values(
        chart: &'a Chart,
        values: Exact,
        (library, preference): (&Library, Preference),
        bounds: &Bounds,
    ) -> Result<Self, String> {
        let runner = Runner::new(bounds.clone())?;
        let (version, opened) = futures::try_join!(
            library.helm_version(bounds),
            library.open(&runner, chart, preference)
        )?;
        if bounds.sandbox.is_some() {
            schema::refuse_outside_references(&opened.files)?;
        }
        let values = Values::given(&runner, values, version)?;
        Ok(Self::new(chart, runner, opened, values))
    }

    /// The same chart, with other values of the same shape.
    pub(crate) fn with_other_values(&self, json: Value) -> Result<Self, String> {
        let runner = Runner::new(self.runner.bounds.clone())?;
        let values = Values::given(&runner, self.values.merged.with_json(json), self.version())?;
        let opened = Opened { files: self.files.clone(), archive: self.archive.clone() };
        Ok(Self::new(self.chart, runner, opened, values))
    }

    /// Whether a rendering has called `lookup`, even one that went on to fail.
    pub fn has_looked_up(&self) -> bool {
        self.has_looked_up.load(Ordering::Relaxed)
    }

    /// The templates, the default values and the given ones, any of which may be rendered.
    pub(crate) fn texts(&self) -> Vec<String> {
        let mut texts = vec![self.values().to_string()];
        self.files.clone().for_each(&mut |name, content| {
            let is_manifest = name.starts_with("crds/") || name.ends_with(".md");
            let text = String::from_utf8_lossy(content);
            texts.extend((!is_manifest || context::is_read_in_action(&text)).then(|| text.into()));
        });
        texts
    }

    pub fn facts(&self) -> &ChartFacts {
        self.facts.get_or_init(|| {
            let mut texts = self.texts();
            let Reads { operation, capabilities } = Reads::of(&texts);
            if !texts.iter().any(|text| text.contains("APIVersions")) {
                texts.clear();
            }
            let words = texts.iter().flat_map(|text| {
                text.split(|character: char| {
                    character.is_whitespace() || "\"'`\\".contains(character)
                })
            });
            ChartFacts {
                archive: self.archive.clone(),
                files: self.files.digest().to_string(),
                reads_operation: operation,
                reads_capabilities: capabilities,
                groups: words
                    .filter_map(|word| Some(word.split_once("/v")?.0.to_owned()))
                    .collect(),
            }
        })
    }

    /// The values that were given, merged.
    pub fn values(&self) -> &Value {
        &self.values.merged.json
    }

    /// The types that the JSON of [`values`](Self::values) cannot express.
    pub fn value_types(&self) -> &ValueTypes {
        &self.values.merged.types
    }

    /// The digest of the chart's files and the values.
    pub fn digest(&self) -> String {
        self.values.merged.digest_with(&self.facts().files)
    }

    /// The chart's name and versions.
    pub fn identity(&self) -> trimtab_rollout::api::ChartSource {
        self.files.identity()
    }

    /// Helm's version.
    pub fn version(&self) -> &str {
        &self.values.helm_version
    }

    /// The files in the `crds/` of the chart and of every subchart, enabled or not.
    pub(crate) fn crd_files(&self) -> Vec<CrdFile<'_>> {
        self.files.crds()
    }

    /// With no cluster, `lookup` finds nothing. `defined` are kinds that the cluster is about to serve.
    pub(crate) async fn render(
        &self,
        release: Release<'_>,
        cluster: Option<&Cluster>,
        defined: &[Kind],
        drawing: &Drawing,
    ) -> Result<Rendered, String> {
        let rendering = async {
            match cluster {
                Some(cluster) => self.render_marked(release, cluster, defined, drawing).await,
                None => self.render_offline(self.files.clone(), "", &self.values, release).await,
            }
        };
        let (checked, rendered) = match &self.values.echo {
            Some(echo) => match rendering.await {
                Ok(rendered) if echo.is_in(&rendered.report.echo) => (Ok(()), Ok(rendered)),
                rendered => (self.values.check(&self.runner).await, rendered),
            },
            None => futures::join!(self.values.check(&self.runner), rendering),
        };
        // A chart may fail for want of a value that Helm has dropped, so the check's error comes first.
        let mut rendered = checked.and(rendered)?;
        if cluster.is_none() {
            Box::pin(generated::refuse_kept(self, release, &rendered.manifests)).await?;
        }
        if let Some(program) = &self.chart.post_renderer {
            self.post_render(program, &mut rendered).await?;
        }
        Ok(rendered)
    }

    async fn render_offline(
        &self,
        files: Files,
        defines: &str,
        values: &Values,
        release: Release<'_>,
    ) -> Result<Rendered, String> {
        let mut helm = Self::template(values, release);
        helm.args(self.chart.capability_flags());
        let (_folder, path) = self.write_copy(files, defines, release.revision)?;
        let outcome = self.run(helm, values, release, &path).await;
        let observed = Observed { answers: Lookups::new(), is_volatile: true, draws: Vec::new() };
        self.take_apart(outcome.map(|output| (output, observed)), &path)
    }

    async fn render_marked(
        &self,
        release: Release<'_>,
        cluster: &Cluster,
        defined: &[Kind],
        drawing: &Drawing,
    ) -> Result<Rendered, String> {
        let mut marked = self.files.clone();
        let is_complete = volatile::mark(&mut marked);
        let ChartFacts { reads_operation: operation, reads_capabilities: capabilities, .. } =
            *self.facts();
        let definitions = volatile::definitions(Reads { operation, capabilities });
        let (_folder, path) = self.write_copy(marked, &definitions, release.revision)?;
        let outcome = self.run_against(cluster, defined, drawing, release, &path).await;
        // An error should quote the chart as its author wrote it.
        if outcome.as_ref().is_err_and(|why| volatile::is_quoted_in(why)) {
            let (_folder, path) = self.write_copy(self.files.clone(), "", release.revision)?;
            let outcome = self.run_against(cluster, defined, drawing, release, &path).await;
            return Ok(Rendered { lookups: None, draws: None, ..self.take_apart(outcome, &path)? });
        }
        let rendered = self.take_apart(outcome, &path)?;
        Ok(Rendered { lookups: rendered.lookups.filter(|_| is_complete), ..rendered })
    }

    /// Writes the chart that Helm is given. It lasts as long as the folder.
    fn write_copy(
        &self,
        mut files: Files,
        defines: &str,
        revision: Revision,
    ) -> Result<(TempDir, PathBuf), String> {
        report::add_template(&mut files, &(Echo::definitions(self.values.echo.as_ref()) + defines));
        context::set_revision(&mut files, revision.number);
        files.for_each(&mut |name, content| {
            if name == "values.yaml"
                && !self.values.is_helm_3()
                && sources::needs_line_break(content)
            {
                *content = [content, &b"\n"[..]].concat().into();
            }
        });
        let folder = tempfile::tempdir_in(&self.runner.scratch).map_err(unwritable)?;
        let path = files.write(folder.path()).map_err(unwritable)?;
        Ok((folder, path))
    }

    /// `outcome` has what Helm printed for the copy at `path`.
    fn take_apart(
        &self,
        outcome: Result<(Output, Observed), String>,
        path: &Path,
    ) -> Result<Rendered, String> {
        let (Output { stdout, mut warnings }, Observed { answers, is_volatile, draws }) =
            outcome.map_err(|why| {
                report::hide_template(&why.replace(&*path.to_string_lossy(), &self.chart.reference))
            })?;
        // The gateway serves what this warning is about, so it does not apply.
        warnings.retain(|warning| !warning.contains("Rendering may fail or contain inaccuracies"));

        let text = String::from_utf8(stdout).map_err(|_| "helm printed what is not UTF-8")?;
        let (report, manifests) = report::take(&text)?;
        let lookups = (!is_volatile).then(|| answers.clone());
        Ok(Rendered { manifests, report, warnings, lookups, answers, draws: Some(draws) })
    }

    fn template(values: &Values, release: Release<'_>) -> Command {
        let mut helm = Command::new("helm");
        helm.arg("template").arg(flag("namespace", release.namespace)).args(&values.flags);
        helm.args(release.revision.is_upgrade.then_some("--is-upgrade"));
        helm
    }

    async fn run(
        &self,
        mut helm: Command,
        values: &Values,
        release: Release<'_>,
        path: &Path,
    ) -> Result<Output, String> {
        helm.args(["--", release.name]).arg(path);
        self.runner.run(helm, Some(&values.input)).await
    }

    async fn run_against(
        &self,
        cluster: &Cluster,
        defined: &[Kind],
        drawing: &Drawing,
        release: Release<'_>,
        path: &Path,
    ) -> Result<(Output, Observed), String> {
        let attempt = async |accepted: &[Kind]| {
            let gateway =
                Gateway::open(cluster, defined, accepted, drawing, self.runner.scratch.path())
                    .await?;
            let mut helm = Self::template(&self.values, release);
            // Helm 3 takes the cluster's capabilities only with this flag, which Helm 4 refuses.
            helm.args(self.values.is_helm_3().then_some("--validate"));
            helm.args(["--dry-run=server", "--disable-openapi-validation"]);
            gateway.direct(&mut helm);
            let output = self.run(helm, &self.values, release, path).await;
            self.has_looked_up.fetch_or(gateway.has_answered(), Ordering::Relaxed);
            Ok((output?, gateway.finish()?))
        };
        let likely = self.likely_kinds(cluster.kinds.iter().chain(defined));
        let outcome: Result<_, String> = attempt(&likely).await;
        // Helm names all kinds that it misses, such as those that the chart's templates define.
        let missed = outcome.as_ref().err().map(|why| output::unknown_kinds(why));
        match missed.filter(|missed| !missed.is_empty()) {
            Some(missed) => attempt(&[likely, missed].concat()).await,
            None => outcome,
        }
    }

    /// The kinds of `served` that the templates or the values name.
    ///
    /// After it has rendered, Helm discovers all kinds again for each object. It is shown only these.
    fn likely_kinds<'k>(&self, served: impl Iterator<Item = &'k Kind>) -> Vec<Kind> {
        let mut texts = vec![Bytes::from(self.values().to_string())];
        self.files.clone().for_each(&mut |name, content| {
            let counts = name.starts_with("templates/") || name == "values.yaml";
            texts.extend(counts.then(|| content.clone()));
        });
        let words = texts.iter().flat_map(|text| text.split(|byte| !byte.is_ascii_alphanumeric()));
        let names: HashSet<_> =
            words.filter(|word| word.first().is_some_and(u8::is_ascii_uppercase)).collect();
        served.filter(|kind| names.contains(kind.kind.as_bytes())).cloned().collect()
    }

    /// Helm 4 runs only plug-ins, so the program is run here, on what this Helm would give it.
    async fn post_render(&self, program: &Path, rendered: &mut Rendered) -> Result<(), String> {
        let (input, hooks) = match self.values.is_helm_3() {
            true => output::split_hooks(&rendered.manifests),
            false => (&*rendered.manifests, ""),
        };
        let mut command = Command::new(program);
        command.args(&self.chart.post_renderer_args);
        let output =
            self.runner.bounds.run(command, Some(input.as_bytes()), Network::Unneeded).await?;
        let name = program.display();
        let output = output.ok_or_else(|| format!("the post-renderer {name} does not exist"))?;
        let text = String::from_utf8(output.stdout)
            .map_err(|_| format!("the post-renderer {name} printed what is not UTF-8"))?;
        if text.trim().is_empty() {
            return Err(format!("the post-renderer {name} printed nothing"));
        }
        let end = if text.ends_with('\n') { "" } else { "\n" };
        rendered.manifests = format!("{text}{end}{hooks}");
        rendered.warnings.extend(output.warnings);
        rendered.lookups = None;
        Ok(())
    }
}
