//! From all that a release is made of to its package: manifests, a chart, and patches on both.
//!
//! One build renders the chart and applies the patches. Most releases need only one. There are more
//!
//! 1. with the random values of the last revision, under `keepGenerated`;
//! 2. with stand-ins for the random values that are new, to find the fields that they reach;
//! 3. with decoys for secret input, for the same reason: see `secrecy`.

use serde_json::Value;

use crate::{
    Error, Input, Package,
    details::{Details, Generated, Places, generated},
    helm::{Cluster, Draw, Drawing, Helm, Lookups, Others, Release},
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
        let package = real.package(self.name, self.namespace);
        let mut package = package.map_err(|Error(why)| Error(concealer.text(&why)))?;
        if !concealer.is_empty() {
            package.conceal(&concealer)?;
        }
        if self.chart.is_none() && package.details.is_some() {
            package.source.encrypted = Some(true);
        }
        Ok((package, lookups))
    }

    /// The chart's values.
    pub(crate) fn values(&self) -> &Value {
        self.chart.map_or(&Value::Null, |chart| chart.helm.values())
    }

    /// What the last revision has drawn, if that is to be kept.
    fn to_keep(&self, input: &Input) -> Option<&Generated> {
        self.earlier.filter(|_| input.keeps_generated()).map(|earlier| &earlier.generated)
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
        if let Some((earlier, details)) = self.to_keep(&input).zip(input.details.as_ref()) {
            earlier.restore_checksums(
                &details.inputs,
                input.documents.iter_mut().map(|document| &mut document.object).collect(),
            );
        }
        Ok(input)
    }

    /// The build that is to be stored, and which of its draws are earlier ones.
    async fn build_real(&self, input: &Input) -> Result<(Input, Drawing), Error> {
        let build = async |drawing: &Drawing| {
            let mut built = self.build(input.clone(), None, drawing).await?;
            if let Some(details) = &mut built.details {
                let objects = built.documents.iter().map(|document| &document.object);
                generated::locate(&mut details.generated.draws, objects);
            }
            Ok::<_, Error>(built)
        };
        let mut drawing = Drawing::default();
        let fresh = build(&drawing).await?;
        drawing.kept = self
            .to_keep(input)
            .map(|earlier| earlier.counterparts(draws_of(&fresh)))
            .unwrap_or_default();
        match drawing.kept.is_empty() {
            true => Ok((fresh, drawing)),
            false => Ok((build(&drawing).await?, drawing)),
        }
    }

    /// What `real` has drawn, and where what is new of that stands.
    async fn generated(&self, input: &Input, real: &Input, drawing: Drawing) -> Generated {
        let (draws, mut generated) = (draws_of(real), Generated::default());
        let drawn_values = self.chart.map_or(&[][..], |chart| chart.drawn_values);
        let earlier = self.to_keep(input).filter(|earlier| !earlier.is_empty());
        if draws.is_empty() && drawn_values.is_empty() && earlier.is_none() {
            return generated;
        }
        generated.draws = draws.to_vec();
        let objects = Vec::from_iter(real.objects().cloned());
        let is_new = |(number, draw): (usize, &Draw)| {
            drawing.kept.get(&number).is_none_or(|kept| kept.value != draw.value)
        };
        if draws.iter().enumerate().any(is_new) || !drawn_values.is_empty() {
            let values =
                (!drawn_values.is_empty()).then(|| with_stand_ins(self.values(), drawn_values));
            let drawing = Drawing { others: Others::StandIns, ..drawing };
            match self.build(input.clone(), values, &drawing).await {
                Ok(fixed) => {
                    // A digit may equal its stand-in by chance, and the hash must not depend on that.
                    if generated.compare(&objects, &Vec::from_iter(fixed.objects().cloned()))
                        || draws.iter().any(Draw::is_short)
                    {
                        let package = fixed.package(self.name, self.namespace);
                        generated.shape = package.ok().map(|package| package.source.digest());
                    }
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
