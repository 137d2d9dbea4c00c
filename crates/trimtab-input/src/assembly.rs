//! From all that a release is made of to its package: manifests, a chart, and patches on both.
//!
//! One build renders the chart and applies the patches. Most releases need only one. There are more
//!
//! 1. with the random values of the last revision, under `keepGenerated`;
//! 2. with stand-ins for the random values that are new, to find the fields that they reach;
//! 3. with decoys for secret input, for the same reason: see `secrecy`;
//! 4. with Helm's values, to find out what Helm drew for a release that is adopted.

use serde_json::Value;
use trimtab_rollout::api::Template;

use crate::{
    Error, Input, Package,
    details::{Details, Generated, Places, generated, recovery},
    helm::{Cluster, Draw, Drawing, Helm, Lookups, Others, Release},
    phases::Layout,
    secrecy::Concealer,
};

/// How a release's chart is rendered.
#[derive(Clone, Copy)]
pub struct ChartUse<'a> {
    pub helm: &'a Helm<'a>,
    /// Which values are secret. `None` if they are reused from a revision that does not say.
    pub places: Option<&'a Places>,
    /// The JSON pointers of the values that another release's chart has just drawn at random.
    pub drawn_values: &'a [String],
    pub release: Release<'a>,
    pub cluster: Option<&'a Cluster>,
}

/// How the package of one release is made.
pub struct Assembly<'a> {
    /// The release: `NAME` or `NAMESPACE/NAME`.
    pub name: &'a str,
    /// The namespace of the objects that name none.
    pub namespace: &'a str,
    pub chart: Option<ChartUse<'a>>,
    /// The details of the revision that this one follows.
    pub earlier: Option<&'a Details>,
    /// The template of that revision.
    pub stored: Option<&'a Template>,
}

fn draws_of(built: &Input) -> &[Draw] {
    built.details.as_ref().map_or(&[], |details| &details.generated.draws)
}

impl Assembly<'_> {
    /// Makes the package. No warning, note or error has a secret. It also returns what the chart asked of
    /// the cluster, if its result depends on nothing else.
    pub async fn package(&self, input: Input) -> Result<(Package, Option<Lookups>), Error> {
        if self.chart.is_none() && input.patches.is_empty() && input.decrypted_texts().is_empty() {
            return Ok((input.package(self.name, self.namespace)?, None));
        }
        let (mut real, drawing) = match Box::pin(self.build_real(&input)).await {
            Ok(built) => built,
            Err(error) => return Err(self.conceal(&input, error).await),
        };
        let (generated, secrecy) = futures::join!(
            Box::pin(self.generated(&input, &real, drawing)),
            Box::pin(self.secrecy(&input, &real))
        );
        let (secrecy, mut concealer) = (secrecy?, Concealer::default());
        if real.details.is_some() || !secrecy.is_empty() {
            let release = self.name.rsplit('/').next().unwrap_or(self.name).to_owned();
            let of_manifests =
                || Details { release, values: serde_json::json!({}), ..Details::default() };
            let details = Details {
                secrecy,
                generated,
                other_inputs: input.other_inputs(),
                ..real.details.take().unwrap_or_else(of_manifests)
            };
            let is_traced = self.chart.is_none_or(|chart| chart.places.is_some());
            concealer =
                Concealer::of_details(&details, is_traced.then_some(&details.secrecy.places));
            real.details = Some(details);
        }

        let lookups = real.lookups.take();
        let package = match self.as_stored(&real) {
            Some(package) => Ok(package),
            None => real.package(self.name, self.namespace),
        };
        let mut package = package.map_err(|Error(why)| Error(concealer.text(&why)))?;
        if !concealer.is_empty() {
            package.conceal(&concealer)?;
        }
        if self.chart.is_none() && package.details.is_some() {
            package.source.encrypted = Some(true);
        }
        Ok((package, lookups))
    }

    /// The package with the layout of an earlier format, if it is then the stored template. Otherwise the same
    /// input would make a revision.
    fn as_stored(&self, built: &Input) -> Option<Package> {
        let stored = self.stored.filter(|stored| built.may_have_had_definitions_first(stored))?;
        let built = Input { layout: Layout::DefinitionsFirst, ..built.clone() };
        built
            .package(self.name, self.namespace)
            .ok()
            .filter(|package| package.template.hash() == stored.hash())
    }

    /// What the chart drew when Helm rendered it to `written`, with these values.
    pub async fn recover(&self, input: &Input, values: &Value, written: &[Value]) -> Generated {
        // A chart that has changed since may refuse Helm's values. If it refuses ours too, the real build says why.
        let mut recovered = self.recover_with(input, Some(values), written).await;
        if recovered.is_err() {
            recovered = self.recover_with(input, None, written).await;
        }
        recovered.unwrap_or_default()
    }

    /// What the chart drew for these live objects, of which no manifest is left.
    pub async fn recover_from_live(
        &self,
        input: &Input,
        live: &[Value],
    ) -> Result<Generated, Error> {
        let built = self.build(input.clone(), None, &Drawing::default()).await?;
        let written =
            built.objects().filter_map(|object| recovery::as_written(object, self.namespace, live));
        self.recover_with(input, None, &Vec::from_iter(written)).await
    }

    async fn recover_with(
        &self,
        input: &Input,
        values: Option<&Value>,
        written: &[Value],
    ) -> Result<Generated, Error> {
        let objects = |built: &Input| Vec::from_iter(built.objects().cloned());
        let (mut drawing, mut generated) = (Drawing::default(), Generated::default());
        let mut built = self.build_located(input, values, &mut drawing).await?;
        drawing.kept = recovery::read_back(draws_of(&built), &objects(&built), written);
        if !drawing.kept.is_empty() {
            built = self.build_located(input, values, &mut drawing).await?;
        }
        generated.draws = draws_of(&built).to_vec();
        for (number, draw) in generated.draws.iter_mut().enumerate() {
            draw.is_substitute = !drawing.kept.contains_key(&number);
        }
        let mut other = None;
        if generated.draws.iter().any(|draw| draw.is_substitute) {
            let drawing = Drawing { others: Others::StandIns, ..drawing };
            other = self.build(input.clone(), values.cloned(), &drawing).await.ok();
        }
        let others = objects(other.as_ref().unwrap_or(&built));
        // A chart that keeps a password by `lookup` drew it at its install. A hash that it spells out is a commit's.
        let helm = self.chart.map(|chart| chart.helm).filter(|_| {
            generated.has_draws()
                || built.lookups.as_ref().is_none_or(|lookups| !lookups.is_empty())
        });
        let texts = helm.map(Helm::texts);
        let may_be_by_chance = |hash: &str| {
            texts.as_ref().is_some_and(|texts| !texts.iter().any(|text| text.contains(hash)))
        };
        generated.substitutions =
            recovery::substitutions(&objects(&built), &others, written, may_be_by_chance);
        generated.inherited = !generated.draws.is_empty();
        if generated.inherited {
            generated.of_helm = recovery::fingerprints(written);
        }
        Ok(generated)
    }

    /// The chart's values.
    pub(crate) fn values(&self) -> &Value {
        self.chart.map_or(&Value::Null, |chart| chart.helm.values())
    }

    /// What the last revision has drawn, if that is to be kept.
    fn to_keep(&self, input: &Input) -> Option<&Generated> {
        let earlier = self.earlier?;
        let is_same_input = || {
            earlier.inputs.is_empty()
                || self.chart.is_some_and(|chart| chart.helm.digest() == earlier.inputs)
        };
        let keeps = input
            .rules
            .keep_generated
            .unwrap_or_else(|| earlier.generated.inherited && is_same_input());
        keeps.then_some(&earlier.generated)
    }

    /// Adds the chart's objects to `input`, and applies the patches. `values` take the place of the chart's.
    pub(crate) async fn build(
        &self,
        mut input: Input,
        values: Option<Value>,
        drawing: &Drawing,
    ) -> Result<Input, Error> {
        if let Some(ChartUse { helm, release, cluster, .. }) = self.chart {
            let other =
                values.map(|values| helm.with_other_values(values)).transpose().map_err(Error)?;
            input.render(other.as_ref().unwrap_or(helm), release, cluster, drawing).await?;
        }
        input.apply_patches(self.namespace).await?;
        if let Some((earlier, details)) = self.earlier.zip(input.details.as_mut()) {
            let objects = input.documents.iter_mut().map(|document| &mut document.object);
            details.generated.substitutions =
                recovery::substitute(&earlier.generated.substitutions, objects);
        }
        if let Some((earlier, details)) = self.to_keep(&input).zip(input.details.as_ref()) {
            earlier.restore_checksums(
                &details.inputs,
                input.documents.iter_mut().map(|document| &mut document.object).collect(),
            );
        }
        Ok(input)
    }

    /// Like [`build`](Self::build), and notes where each draw stands. If the chart needs more of a certificate than
    /// Helm's manifests had, that is taken out of `drawing`, and so made anew with all that it has signed.
    async fn build_located(
        &self,
        input: &Input,
        values: Option<&Value>,
        drawing: &mut Drawing,
    ) -> Result<Input, Error> {
        let mut built = Box::pin(self.build(input.clone(), values.cloned(), drawing)).await;
        if drawing.kept.values().any(Draw::is_half)
            && !built.as_ref().is_ok_and(|built| !recovery::has_lost_half(built.objects()))
        {
            drawing.kept.retain(|_, draw| !draw.is_half());
            built = Box::pin(self.build(input.clone(), values.cloned(), drawing)).await;
        }
        let mut built = built?;
        if let Some(details) = &mut built.details {
            let objects = built.documents.iter().map(|document| &document.object);
            generated::locate(&mut details.generated.draws, objects);
        }
        Ok(built)
    }

    /// The build that is to be stored, and which of its draws are earlier ones.
    async fn build_real(&self, input: &Input) -> Result<(Input, Drawing), Error> {
        let mut drawing = Drawing::default();
        let fresh = self.build_located(input, None, &mut drawing).await?;
        drawing.kept = self
            .to_keep(input)
            .map(|earlier| earlier.counterparts(draws_of(&fresh)))
            .unwrap_or_default();
        match drawing.kept.is_empty() {
            true => Ok((fresh, drawing)),
            false => Ok((self.build_located(input, None, &mut drawing).await?, drawing)),
        }
    }

    /// What `real` has drawn, and where what is new of that stands.
    async fn generated(&self, input: &Input, real: &Input, mut drawing: Drawing) -> Generated {
        let mut generated =
            real.details.as_ref().map(|details| details.generated.clone()).unwrap_or_default();
        let draws = draws_of(real);
        let drawn_values = self.chart.map_or(&[][..], |chart| chart.drawn_values);
        let earlier = self.to_keep(input).filter(|earlier| !earlier.is_empty());
        if draws.is_empty() && drawn_values.is_empty() && earlier.is_none() {
            return generated;
        }
        if let Some(earlier) = earlier {
            (generated.inherited, generated.of_helm) = (earlier.inherited, earlier.of_helm.clone());
        }
        // Those differ from one plan to the next, as new ones do.
        drawing.kept.retain(|_, kept| !kept.is_substitute);
        let objects = Vec::from_iter(real.objects().cloned());
        let is_new = |(number, draw): (usize, &Draw)| {
            drawing.kept.get(&number).is_none_or(|kept| kept.value != draw.value)
        };
        if draws.iter().enumerate().any(is_new) || !drawn_values.is_empty() {
            let values =
                (!drawn_values.is_empty()).then(|| with_stand_ins(self.values(), drawn_values));
            let drawing = Drawing { others: Others::StandIns, ..drawing };
            match self.build(input.clone(), values.clone(), &drawing).await {
                Ok(fixed) => {
                    let differs =
                        generated.compare(&objects, &Vec::from_iter(fixed.objects().cloned()));
                    // A digit may equal its stand-in by chance, and the hash must not depend on that.
                    let has_short = draws.iter().any(Draw::is_short);
                    generated.shape = if generated.of_helm.is_empty() {
                        (differs || has_short).then(|| self.shape(fixed)).flatten()
                    } else if generated.has_new_values() || has_short {
                        let shape = Box::pin(self.shape_of_adoption(input, values)).await;
                        shape.or_else(|| self.shape(fixed))
                    } else {
                        None
                    };
                }
                // A chart that refuses a stand-in has another plan hash each time, and is still applied.
                Err(_) => generated.is_untraced = true,
            }
        }
        generated.succeed(
            earlier,
            real.details.as_ref().map_or("", |details| &details.inputs),
            &objects,
        );
        generated
    }

    /// Stands for the template and the hooks of a build with stand-ins.
    fn shape(&self, fixed: Input) -> Option<String> {
        Some(fixed.package(self.name, self.namespace).ok()?.source.digest())
    }

    /// The shape with stand-ins for Helm's draws too. Which of those are read back is itself a matter of
    /// chance: `randAlpha 5 | lower` is, whenever our own draw happens to have no capital. `None` if the chart
    /// refuses a stand-in.
    async fn shape_of_adoption(&self, input: &Input, values: Option<Value>) -> Option<String> {
        let drawing = Drawing { others: Others::StandIns, ..Drawing::default() };
        let afresh = Assembly { earlier: None, ..*self };
        self.shape(afresh.build(input.clone(), values, &drawing).await.ok()?)
    }
}

/// `values`, with a fixed text of the same length at each of `pointers`.
fn with_stand_ins(values: &Value, pointers: &[String]) -> Value {
    let mut values = values.clone();
    for pointer in pointers {
        if let Some(Value::String(text)) = values.pointer_mut(pointer) {
            *text = "a".repeat(text.len());
        }
    }
    values
}
