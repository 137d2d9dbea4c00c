//! Logs, and other text that a container may have had a hand in. None is shown unmasked.

use std::time::Duration;

use anstream::adapter::strip_str;
use k8s_openapi::api::core::v1::{Pod, Secret};
use serde_json::Value;
use trimtab_client::api::Collection;
use trimtab_driver::Shared;
use trimtab_object::{
    json::Fields,
    kinds::{causes, causes::Log, secret_values},
    mask::Masker,
    shorten,
};

use super::{Manifests, evidence, rotation, rotation::KnownValues, tracking::ReportedFinding};
use crate::status::ObjectName;

const LOG_LINES: usize = 15;
const LINE_BYTES: usize = 1000;
/// A node that does not answer must not hold up a command that drives its release.
const LOG_TIME: Duration = Duration::from_secs(10);
/// What a kubelet sends in place of the log of a container that it has removed.
const NO_LOG: &str = "unable to retrieve container logs";

/// The Secret values that a Pod may print.
pub(crate) struct Masks(Masker);

impl Masks {
    /// Collects the Secret values of every stored revision, and of every Secret that `pod` uses. An
    /// error says why nothing that the Pod has written may be shown.
    pub(crate) async fn of(
        shared: &Shared,
        manifests: &Manifests,
        pod: Option<&Value>,
    ) -> Result<Self, String> {
        let withheld = |why: String| {
            let way_out = pod.map(|pod| {
                let (namespace, name) = (pod.text("metadata.namespace"), pod.text("metadata.name"));
                format!(". To see it: kubectl logs -n {namespace} {name} --all-containers")
            });
            Err(format!("Its output is not shown, since {why}{}", way_out.unwrap_or_default()))
        };
        let concealer = manifests.concealer(shared).await;
        let Some(encrypted) = concealer.texts() else {
            return withheld(
                "the release's encrypted values cannot be read to mask them".to_owned(),
            );
        };
        let mut secrets = Vec::from_iter(manifests.secrets.iter().map(|item| item.object()));
        let pod = pod.unwrap_or(&Value::Null);
        for key in
            Some(pod).filter(|pod| pod.is_object()).map(causes::secrets_of).unwrap_or_default()
        {
            let known = match manifests.secrets.iter().any(|item| item.key == key) {
                true => KnownValues::OwnWrites { since: manifests.history_begins },
                false => KnownValues::OnlyLive,
            };
            match evidence::get(shared, Collection::of::<Secret>(key.namespace()), key.name()).await
            {
                Ok(secret)
                    if rotation::has_unknown_values(pod, key.name(), secret.as_ref(), known) =>
                {
                    return withheld(format!(
                        "{key} has changed since the Pod started, and its old values are not known"
                    ));
                }
                Ok(secret) => secrets.extend(secret),
                Err(_) if known != KnownValues::OnlyLive => {}
                Err(_) => return withheld(format!("{key} cannot be read to mask its values")),
            }
        }
        let of_secrets = secrets.iter().flat_map(|secret| secret_values(&secret["data"]));
        Ok(Self::new(of_secrets.chain(encrypted.iter().map(|text| text.clone().into_bytes()))))
    }

    fn new(values: impl Iterator<Item = Vec<u8>>) -> Self {
        // A value loses its control characters along with the text that quotes it.
        let forms = |value: Vec<u8>| {
            [strip_str(&String::from_utf8_lossy(&value)).to_string().into_bytes(), value]
        };
        Self(Masker::new(values.flat_map(forms)))
    }

    /// Takes colour codes out of `text`, masks it, and shortens its lines. In that order, a code cannot
    /// hide a value from the masker, and a cut leaves no part of one.
    pub(super) fn apply(&self, text: &str) -> String {
        let masked = self.0.mask(strip_str(text).to_string().trim_end());
        Vec::from_iter(masked.lines().map(|line| shorten(line, LINE_BYTES))).join("\n")
    }

    /// The last `lines` of a container's log.
    pub(crate) async fn tail(
        &self,
        shared: &Shared,
        pod: &Value,
        log: &Log,
        lines: usize,
    ) -> Option<String> {
        let fetch = async |previous: bool| {
            let pods = Collection::of::<Pod>(Some(pod.text("metadata.namespace")));
            let call = pods.get(pod.text("metadata.name")).subresource("log");
            let call =
                call.param("container", &log.container).param("tailLines", &lines.to_string());
            let text = call
                .param("previous", &previous.to_string())
                .send(&shared.client)
                .await
                .ok()?
                .text();
            Some(text).filter(|text| !text.trim().is_empty() && !text.starts_with(NO_LOG))
        };
        // The container may have been restarted, or have ended again, since the Pod was read.
        let either = async {
            match fetch(log.previous).await {
                None => fetch(!log.previous).await,
                text => text,
            }
        };
        let text = tokio::time::timeout(LOG_TIME, either).await.ok().flatten();
        text.as_deref()
            .or_else(|| termination_message(pod, &log.container))
            .map(|text| self.apply(text))
    }
}

/// The kubelet keeps a container's termination message in its status, where it outlasts the node.
fn termination_message<'a>(pod: &'a Value, container: &str) -> Option<&'a str> {
    let statuses = pod.items("status.containerStatuses").iter();
    let mut statuses = statuses.chain(pod.items("status.initContainerStatuses"));
    let status = statuses.find(|status| status["name"] == container)?;
    let messages = ["state.terminated.message", "lastState.terminated.message"];
    messages.into_iter().map(|path| status.text(path)).find(|text| !text.trim().is_empty())
}

/// Adds the output, the log and the advice. A log that can no longer be read stays as it was.
pub(super) async fn complete(
    shared: &Shared,
    manifests: &Manifests,
    object: &ObjectName,
    shown: &mut ReportedFinding,
) {
    let (problem, pod) = (&shown.finding.problem, shown.finding.pod.as_deref());
    shown.advice = shown.finding.lacks.as_ref().and_then(|room| manifests.advice(object, room));
    if problem.output.is_some() || problem.log.is_some() {
        match Masks::of(shared, manifests, pod).await {
            Ok(masks) => {
                shown.output =
                    problem.output.as_ref().map(|output| shorten(&masks.apply(output), LINE_BYTES));
                if let Some((pod, log)) = pod.zip(problem.log.as_ref()) {
                    let log = masks.tail(shared, pod, log, LOG_LINES).await;
                    shown.log = log.or(shown.log.take());
                }
            }
            Err(why) => shown.advice = Some(why),
        }
    }
    shown.is_complete = problem.log.is_none() || shown.log.is_some();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_codes_are_taken_out_and_hide_no_value_from_the_masker() {
        let masks = Masks::new([b"hunter22".to_vec(), b"bell\x07ringer".to_vec()].into_iter());
        let shown = masks.apply("\x1b[31mERROR\x1b[0m hunt\x1b[1mer22\n\tbell\x07ringer");
        assert_eq!(shown, "ERROR ***\n\t***");
    }
}
