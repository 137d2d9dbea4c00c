//! How a command reaches the cluster that a page shows, whatever the folder, the shell's variables and the
//! kubeconfig's current context are by then.

use std::{path::PathBuf, sync::LazyLock};

use clap::CommandFactory;
use trimtab_release::Preview;

use crate::{args::Cli, show};

static CLI: LazyLock<clap::Command> = LazyLock::new(Cli::command);

/// The programs whose commands a message may have. Both take the same flags.
const PROGRAMS: [&str; 2] = ["trimtab ", "kubectl "];

pub(super) struct Connection {
    /// The name of the kubeconfig's context. `None` for the Pod's own cluster.
    pub(super) context: Option<String>,
    /// What goes before the program. A flag can name only one kubeconfig.
    variable: String,
    flags: String,
}

/// Each word is quoted, since a status may hold anything.
fn quoted(word: &str) -> String {
    shlex::try_quote(&show::clean(word)).unwrap_or_default().into_owned()
}

impl Connection {
    /// `files` are the kubeconfigs, as absolute paths.
    pub(super) fn new(files: &[PathBuf], context: Option<&str>) -> Self {
        let list = quoted(&std::env::join_paths(files).unwrap_or_default().to_string_lossy());
        let (variable, mut flags) = match files {
            [] => Default::default(),
            [file] => (String::new(), format!(" --kubeconfig {}", quoted(&file.to_string_lossy()))),
            _ => (format!("KUBECONFIG={list} "), String::new()),
        };
        flags.extend(context.map(|context| format!(" --context={}", quoted(context))));
        Self { context: context.map(str::to_owned), variable, flags }
    }

    /// A command of trimtab's.
    pub(super) fn command(&self, words: &[&str]) -> String {
        let words = Vec::from_iter(words.iter().map(|word| quoted(word)));
        format!("{}trimtab {}{}", self.variable, words.join(" "), self.flags)
    }

    /// A message of trimtab's, with each command in it aimed at this cluster. A command stands in backticks or
    /// after a colon. One with no argument, such as `trimtab apply`, is only a name.
    pub(super) fn aim(&self, message: &str) -> String {
        let (mut aimed, mut rest) = (String::new(), message);
        while let Some((at, program)) =
            PROGRAMS.iter().filter_map(|program| Some((rest.find(program)?, *program))).min()
        {
            aimed += &rest[..at];
            rest = &rest[at + program.len()..];
            let words = rest.split('`').next().and_then(|words| words.split_once(' '));
            let is_command = words.is_some_and(|(verb, _)| {
                program != PROGRAMS[0] || CLI.find_subcommand(verb).is_some()
            });
            match is_command && (aimed.ends_with('`') || aimed.ends_with(": ")) {
                true => aimed += &format!("{}{}{} ", self.variable, program.trim_end(), self.flags),
                false => aimed += program,
            }
        }
        aimed + rest
    }

    /// The same for the messages of a plan.
    pub(super) fn aim_plan(&self, preview: &mut Preview) {
        let holds = preview.changes.iter_mut().filter_map(|change| change.held.as_mut());
        for message in holds.chain(&mut preview.warnings).chain(&mut preview.problems) {
            *message = self.aim(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_names_its_kubeconfig_and_its_context_also_inside_a_message() {
        let one = Connection::new(&["/my home/config".into()], Some("prod"));
        assert_eq!(
            one.command(&["resume", "a;b"]),
            "trimtab resume 'a;b' --kubeconfig '/my home/config' --context=prod"
        );
        let prose = "it is unknown: trimtab was cut off";
        assert_eq!(one.aim(prose), prose);
        let two = Connection::new(&["/a".into(), "/b".into()], Some("prod"));
        assert_eq!(
            two.aim(
                "Only `trimtab apply` repairs what trimtab has made. To see it: kubectl logs web"
            ),
            "Only `trimtab apply` repairs what trimtab has made. To see it: KUBECONFIG=/a:/b kubectl --context=prod logs web"
        );
    }
}
