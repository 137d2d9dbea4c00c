//! Every command, flag and CRD field that has been released is still there. `released.txt` lists them.

use std::collections::HashSet;

use clap::{Command, CommandFactory};
use serde_json::{Value, json};

use crate::args::Cli;

fn commands(command: &Command, path: &str, names: &mut HashSet<String>) {
    names.insert(path.to_owned());
    for argument in command.get_arguments() {
        names.extend(argument.get_long().map(|long| format!("{path} --{long}")));
        names.extend(argument.get_short().map(|short| format!("{path} -{short}")));
    }
    for subcommand in command.get_subcommands() {
        commands(subcommand, &format!("{path} {}", subcommand.get_name()), names);
    }
}

fn fields(schema: &Value, path: &str, names: &mut HashSet<String>) {
    for (name, mut field) in schema["properties"].as_object().into_iter().flatten() {
        let mut path = format!("{path}.{name}");
        while field["type"] == "array" {
            field = &field["items"];
            path += "[]";
        }
        names.insert(format!("{path} {}", field["type"].as_str().unwrap_or("any")));
        let values = field["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
        names.extend(values.map(|value| format!("{path}={value}")));
        fields(field, &path, names);
    }
}

#[test]
fn no_released_command_flag_or_field_is_gone() {
    let mut names = HashSet::new();
    commands(&Cli::command(), "trimtab", &mut names);
    for crd in crate::crds().into_iter().map(|crd| json!(crd)) {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        fields(schema, crd["spec"]["names"]["kind"].as_str().unwrap(), &mut names);
    }
    let released = include_str!("released.txt").lines();
    assert_eq!(Vec::from_iter(released.filter(|name| !names.contains(*name))), [""; 0]);
}
