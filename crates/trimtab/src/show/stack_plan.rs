//! A stack's plan. The releases of one environment are one review, so that what they have in common stands once.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use trimtab_release::Preview;
use trimtab_stack::{Action, Plans, ReleasePlan, StackPlan, UsedVariable, VariableSource};

use super::{
    Subject,
    plan::{self, StackSubject},
};
use crate::args::{Format, OutputArgs, PlanFormat, PlanOutput};

/// What is done with a release, after the rank of its group in the summary.
fn group(
    ReleasePlan { action, preview, renamed_from, is_adoption, .. }: &ReleasePlan,
) -> (u8, &'static str) {
    match (action, preview.new_revision) {
        (Action::Delete, _) => (0, "to delete"),
        (Action::Apply, _) if *is_adoption => (1, "to adopt"),
        (Action::Apply, Some(1)) => (1, "to install"),
        (Action::Apply, Some(_)) => (2, "to upgrade"),
        (Action::Apply, None) if !preview.changes.is_empty() => (3, "to repair"),
        (Action::Apply, None) if renamed_from.is_some() => (4, "to rename"),
        (Action::Apply, None) if !preview.steps.is_empty() => (5, "with only the steps below"),
        (Action::Apply, None) if preview.has_changes() => (6, "with other settings or hooks"),
        (Action::Defer, _) => (7, "known only at its turn"),
        (Action::Leave, _) => (8, "no longer in the file, and kept without --prune"),
        (Action::Hold, _) => (9, "held, though git differs"),
        (Action::Apply, None) => (10, "unchanged"),
    }
}

fn variable(UsedVariable { name, from, value }: &UsedVariable) -> String {
    let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
    match from {
        VariableSource::File => format!("{name}{value}"),
        VariableSource::Environment => format!("{name}{value} (from the environment)"),
        VariableSource::CommandLine => format!("{name} (from --var)"),
    }
}

fn subject(plan: &StackPlan) -> StackSubject {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    plan.releases.iter().for_each(|release| {
        groups.entry(group(release)).or_default().push(release.name.to_string())
    });
    let mut charts = Vec::from_iter(plan.releases.iter().filter_map(|release| {
        Some(format!("{}: {}", release.name, plan::chart_line(&release.preview)?))
    }));
    charts.sort_by_key(|line| !line.contains('→'));
    let environment = plan
        .environment
        .as_ref()
        .map_or("no environment".to_owned(), |name| format!("the environment {name}"));
    StackSubject {
        place: format!("{environment}, in {}", plan.cluster),
        groups: groups.into_iter().map(|((_, what), names)| (what, names)).collect(),
        charts,
        variables: plan.variables.iter().map(variable).collect(),
    }
}

/// The plans of all releases as one, with each release's name ahead of what is its own.
fn whole(plan: &StackPlan) -> Preview {
    let mut whole = Preview::default();
    for release in &plan.releases {
        let (name, preview) = (&release.name, &release.preview);
        let named =
            |texts: &[String]| Vec::from_iter(texts.iter().map(|text| format!("{name}: {text}")));
        whole.steps.extend_from_slice(&preview.steps);
        whole.problems.extend(named(&preview.problems));
        whole.adoption_changes.extend(named(&preview.adoption_changes));
        whole.destroys.extend(named(&preview.destroys));
        whole.allowed_losses.extend(named(&preview.allowed_losses));
        whole.warnings.extend(named(&preview.warnings));
        whole.settings.extend(preview.settings.iter().cloned().map(|mut setting| {
            setting.path = format!("{name}: {}", setting.path);
            setting
        }));
        whole.hooks.extend(preview.hooks.iter().cloned().map(|mut hook| {
            hook.phase = format!("{name}: {}", hook.phase);
            hook
        }));
        whole.changes.extend(preview.changes.iter().cloned().map(|mut change| {
            let is_dropped = release.action == Action::Apply && change.action.is_removal();
            change.phase = format!(
                "{name}: {}",
                if is_dropped { "once it has rolled out" } else { &change.phase }
            );
            change
        }));
    }
    whole
}

pub(crate) fn plans(output: PlanOutput, plans: &Plans) -> Result<ExitCode> {
    if let [only] = &plans.environments[..] {
        let whole = Preview { plan_hash: plans.plan_hash.clone(), ..whole(only) };
        return super::plan(output, Subject::Stack(&only.name, &subject(only)), &whole, only);
    }
    let parts = Vec::from_iter(plans.environments.iter().map(|plan| {
        let name = format!("{} in {}", plan.name, plan.environment.as_deref().unwrap_or_default());
        (name, subject(plan), whole(plan))
    }));
    let parts = Vec::from_iter(
        parts.iter().map(|(name, subject, whole)| (Subject::Stack(name, subject), whole)),
    );
    plan::plan_of_parts(output, &parts, plans.plan_hash.as_deref(), plans)
}

/// One environment's plan, as a part of a page.
pub(crate) fn markup(plan: &StackPlan) -> maud::Markup {
    super::plan_markup(Subject::Stack(&plan.name, &subject(plan)), &whole(plan))
}

/// Says that there is no plan. A program gets null.
pub(crate) fn nothing(output: PlanOutput, text: &str) -> Result<ExitCode> {
    let format = match output.format {
        PlanFormat::Json => Format::Json,
        PlanFormat::Yaml => Format::Yaml,
        PlanFormat::Text | PlanFormat::Markdown | PlanFormat::Html => Format::Text,
    };
    super::result(OutputArgs { format }, &(), || super::clean(text))
}
