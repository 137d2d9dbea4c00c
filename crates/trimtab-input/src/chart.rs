//! Manifests from a chart.

use std::collections::HashMap;

use trimtab_object::{json::Fields, manifest::HELM_HOOK};

use crate::{
    Document, Error, Input, Origin,
    details::Details,
    document::Author,
    helm::{Asked, Chart, Cluster, Drawing, Helm, Kind, Release, Revision, SOURCE_COMMENT},
    program,
};

impl Input {
    /// Adds the objects that Helm renders for `chart` with no cluster, with its CRDs and hooks.
    ///
    /// `Releases::package_chart` also knows the stored
    /// values, and renders only when it must.
    pub fn add_chart(
        &mut self,
        release: &str,
        namespace: &str,
        chart: &Chart,
    ) -> Result<(), Error> {
        if chart.reuse_values {
            return Err(Error(
                "--reuse-values needs the cluster, which has the stored values".to_owned(),
            ));
        }
        let rendering = async {
            let helm = Helm::prepare(chart, None, self.bounds.deadline).await?;
            let release = Release { name: release, namespace, revision: Revision::FIRST };
            self.render(&helm, release, None, &Drawing::default()).await.map_err(|Error(why)| why)
        };
        program::block_on(rendering).map_err(Error)
    }

    /// Renders the chart and adds its objects.
    pub(crate) async fn render(
        &mut self,
        helm: &Helm<'_>,
        release: Release<'_>,
        cluster: Option<&Cluster>,
        drawing: &Drawing,
    ) -> Result<(), Error> {
        let chart = helm.chart;
        let first = self.documents.len();
        // An error counts only in a subchart that turns out to be enabled.
        let mut crds = Vec::new();
        let files = if chart.skip_crds { Vec::new() } else { helm.crd_files() };
        for file in &files {
            let source = format!("{}/{}", chart.reference.trim_end_matches('/'), file.path);
            // Helm ends each file with a line break, which becomes part of a block scalar at its
            // end.
            let read = self.add_bytes(&source, &[file.content, b"\n"].concat());
            let documents = self.documents.split_off(first);
            crds.push(read.map(|()| documents));
        }
        let unserved = |files: &[usize]| {
            let documents = files.iter().filter_map(|&at| crds.get(at)).flatten().flatten();
            let kinds = documents.flat_map(|document| Kind::defined_by(&document.object));
            Vec::from_iter(
                kinds.filter(|kind| cluster.is_some_and(|cluster| !cluster.serves(kind))),
            )
        };
        // Only Helm knows which subcharts are enabled, so the first guess is that all are.
        let guess = unserved(&Vec::from_iter(0..crds.len()));
        let mut rendered = helm.render(release, cluster, &guess, drawing).await.map_err(Error)?;
        let enabled = files.iter().enumerate().filter(|(_, file)| rendered.report.installs(file));
        let enabled = Vec::from_iter(enabled.map(|(at, _)| at));
        let defined = unserved(&enabled);
        if defined != guess {
            rendered = helm.render(release, cluster, &defined, drawing).await.map_err(Error)?;
        }
        // With no cluster, or with no marks, there is no telling what was drawn.
        if self.keeps_generated()
            && (cluster.is_none() || rendered.draws.is_none())
            && helm.render(release, cluster, &defined, drawing).await.map_err(Error)?.manifests
                != rendered.manifests
        {
            let why = if cluster.is_none() {
                "only the cluster has the earlier ones"
            } else {
                "its calls cannot be traced"
            };
            return Err(Error(format!(
                "the chart {} draws random values, which keepGenerated cannot keep: {why}. Give them as values",
                chart.reference
            )));
        }

        for (_, file) in crds.into_iter().enumerate().filter(|(at, _)| enabled.contains(at)) {
            self.documents.extend(file?);
        }
        self.documents[first..].iter_mut().for_each(Document::share);
        self.warnings.extend(rendered.warnings);
        self.add_rendered(
            &format!("the output of helm for {}", chart.reference),
            rendered.manifests.as_bytes(),
        )?;
        self.drop_repeated_crds(first);
        self.documents[first..].iter_mut().for_each(|document| document.author = Author::Chart);
        let mut details = Details {
            release: release.name.to_owned(),
            revision: Some(release.revision),
            values: helm.values().clone(),
            value_types: helm.value_types().clone(),
            values_files: chart.values.iter().map(|file| file.display().to_string()).collect(),
            notes: rendered.report.notes,
            inputs: helm.digest(),
            facts: Some(helm.facts().clone()),
            is_volatile: rendered.lookups.is_none() && chart.post_renderer.is_none(),
            ..Details::default()
        };
        details.generated.draws = rendered.draws.unwrap_or_default();
        self.asked = Asked::new(helm.facts().groups.clone(), cluster, rendered.answers);
        (self.chart, self.details) = (Some(rendered.report.source), Some(details));
        self.lookups = rendered.lookups;
        Ok(())
    }

    /// Adds Helm's output, naming each object by the template that it came from.
    pub fn add_rendered(&mut self, source: &str, output: &[u8]) -> Result<(), Error> {
        let first = self.documents.len();
        self.add_reader(source, output)?;
        let text = String::from_utf8_lossy(output);
        let comments = (1..).zip(text.lines());
        let comments =
            comments.filter_map(|(line, text)| Some((line, text.strip_prefix(SOURCE_COMMENT)?)));
        let comments: Vec<(usize, &str)> = comments.collect();
        for document in &mut self.documents[first..] {
            let before = comments.partition_point(|(line, _)| *line < document.origin.line);
            let Some(&(line, template)) = comments[..before].last() else { continue };
            let line = document.origin.line - line;
            document.origin = Origin { source: format!("{template}, rendered").into(), line };
            if template.contains("/crds/") && !template.contains("/templates/") {
                document.share();
            }
        }
        Ok(())
    }

    /// Adds a hook, and keeps only its test and delete events.
    pub fn add_later_hook(&mut self, source: &str, manifest: &str) -> Result<(), Error> {
        let first = self.documents.len();
        self.add_bytes(source, format!("{manifest}\n").as_bytes())?;
        for document in &mut self.documents[first..] {
            let events = document.object.annotation(HELM_HOOK).unwrap_or_default().split(',');
            let later = Vec::from_iter(
                events.filter(|event| event.contains("delete") || event.contains("test")),
            )
            .join(",");
            document.annotate(HELM_HOOK, later);
        }
        Ok(())
    }

    /// Subcharts may each ship the same CRD. Of the documents from `first` on, the earliest is taken.
    fn drop_repeated_crds(&mut self, first: usize) {
        let mut places = HashMap::new();
        for document in self.documents.split_off(first) {
            let name = document.object.text("metadata.name");
            let at = match document.object["kind"] == "CustomResourceDefinition" {
                true => *places.entry(name.to_owned()).or_insert(self.documents.len()),
                false => self.documents.len(),
            };
            match self.documents.get(at) {
                None => self.documents.push(document),
                Some(taken) if taken.object == document.object => {}
                Some(taken) => self.warnings.push(format!(
                    "{}: CustomResourceDefinition {name}: left out, because {} has it too, with different content",
                    document.origin, taken.origin
                )),
            }
        }
    }
}
