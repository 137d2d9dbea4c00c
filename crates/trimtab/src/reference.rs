//! The files that are generated from the code. `TRIMTAB_UPDATE=1 cargo test` writes them.

use clap::CommandFactory;
use serde_json::{Value, json};

use crate::{
    args::{Cli, InstallArgs},
    install,
};

const NOTICE: &str = "Generated from the code by `TRIMTAB_UPDATE=1 cargo test`.";

fn check(file: &str, content: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    if std::env::var_os("TRIMTAB_UPDATE").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|stored| stored == content);
    assert!(is_current, "{file} is stale: run TRIMTAB_UPDATE=1 cargo test");
}

fn cell(text: impl ToString) -> String {
    text.to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace('|', "\\|")
        .replace('<', "&lt;")
}

fn arguments<'a>(all: impl Iterator<Item = &'a clap::Arg>) -> String {
    let row = |argument: &clap::Arg| {
        let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let takes_values = argument.get_action().takes_values();
        let default = argument
            .get_default_values()
            .first()
            .filter(|_| takes_values)
            .map(|value| format!("`{}`", value.display()));
        format!(
            "| `{short}{argument}` | {} | {} |\n",
            default.unwrap_or_default(),
            cell(argument.get_help().unwrap())
        )
    };
    format!(
        "| Argument | Default | |\n|---|---|---|\n{}",
        all.filter(|argument| argument.get_id() != "help" && !argument.is_hide_set())
            .map(row)
            .collect::<String>()
    )
}

fn commands(parent: &clap::Command, path: &str) -> String {
    let section = |subcommand: &clap::Command| {
        let path = format!("{path} {}", subcommand.get_name());
        match subcommand.has_subcommands() {
            true => commands(subcommand, &path),
            false => format!(
                "\n## {path}\n\n{}.\n\n{}",
                subcommand.get_about().unwrap(),
                arguments(subcommand.get_arguments().filter(|argument| !argument.is_global_set()))
            ),
        }
    };
    parent.get_subcommands().filter(|command| command.get_name() != "help").map(section).collect()
}

#[test]
fn the_command_reference_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let global = arguments(cli.get_arguments().filter(|argument| argument.is_global_set()));
    check(
        "docs/commands.md",
        &format!(
            "# Commands\n\n{NOTICE}\n\nEvery command takes:\n\n{global}{}",
            commands(&cli, "trimtab")
        ),
    );
}

/// A table row for each field. A field must have a description, or `kubectl explain` says nothing
/// of it.
fn fields(schema: &Value, path: &str) -> String {
    let row = |(name, field): (&String, &Value)| {
        let (inner, suffix) = field.get("items").map_or((field, ""), |items| (items, "[]"));
        let path = format!("{path}{name}{suffix}");
        let description =
            field["description"].as_str().unwrap_or_else(|| panic!("{path} has no description"));
        let values = inner["enum"]
            .as_array()
            .map(|values| Vec::from_iter(values.iter().filter_map(Value::as_str)).join(", "));
        let default = field
            .get("default")
            .filter(|default| !default.is_object())
            .map(|default| format!(" Default: `{default}`."))
            .unwrap_or_default();
        // These fields are Kubernetes' own, or are listed elsewhere on the page.
        let is_known = ["conditions", "label"].contains(&&**name)
            || ["spec.template.spec", "spec.phases[].objects[].assertions[]"].contains(&&*path);
        let children = if is_known { String::new() } else { fields(inner, &format!("{path}.")) };
        format!(
            "| `{path}` | {} | {}{default} |\n{children}",
            values.unwrap_or(inner["type"].as_str().unwrap().to_owned()),
            cell(description)
        )
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !path.is_empty() || *name != "metadata")
        .map(row)
        .collect()
}

#[test]
fn the_crds_and_their_reference_are_current() {
    let mut yaml = format!("# {NOTICE}\n");
    let mut page = format!("# Resources\n\n{NOTICE} All are in `trimtab.dev/v1alpha1`.\n");
    for crd in crate::crds().into_iter().map(|crd| json!(crd)) {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        yaml += &format!("---\n{}", serde_saphyr::to_string(&crd).unwrap());
        page += &format!(
            "\n## {kind}\n\n{}\n\n| Field | Type | |\n|---|---|---|\n{}",
            schema["description"].as_str().unwrap(),
            fields(schema, "")
        );
    }
    check("deploy/crds.yaml", &yaml);
    check("docs/resources.md", &page);
}

#[test]
fn the_kustomization_and_the_alerts_are_current() {
    let documents = |objects: &[Value]| {
        let documents = objects
            .iter()
            .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap()));
        format!("# {NOTICE}\n{}", String::from_iter(documents))
    };
    let args = InstallArgs { image: Some("trimtab".to_owned()), ..InstallArgs::default() };
    let settings = install::Settings::default().with(&args);
    let mut objects = install::objects(&args, &settings, false).unwrap();
    objects.retain(|object| object["kind"] != "CustomResourceDefinition");
    check("deploy/controller.yaml", &documents(&objects));
    check(
        "deploy/monitoring/objects.yaml",
        &documents(&install::monitoring::objects(&settings).unwrap()),
    );
    check("deploy/alerts.yaml", &format!("# {NOTICE}\n{}", install::monitoring::ALERTS));
}

#[test]
fn the_schema_of_a_stack_file_is_current() {
    let schema = trimtab_stack::Stack::schema();
    check("docs/stack.schema.json", &format!("{schema:#}\n"));
}
