//! Follows the manual as a reader would: page after page, in one folder, on the demo's cluster.

use std::path::Path;

use crate::world::*;

const FIRST_PAGE: &str = "getting-started.md";
/// It has the files that the other pages use.
const CONCEPTS: &str = "concepts.md";

/// Each code block, with its language.
fn all_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

pub(crate) fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    all_blocks(page).filter(move |(own, _)| *own == language).map(|(_, block)| block)
}

/// A line without the words that have a digit, as times, hashes and the names of Pods do.
fn lasting_words(line: &str) -> Vec<&str> {
    line.split_whitespace().filter(|word| !word.contains(|it: char| it.is_ascii_digit())).collect()
}

/// Runs each command of a `console` block. It must fail if the page shows an error, and print what the
/// page shows, up to any `…` in a line.
async fn check_session(block: &str, run: impl AsyncFn(&str) -> Run, compares_output: bool) {
    for entry in format!("\n{block}").split("\n$ ").skip(1) {
        let (command, shown) = entry.split_once('\n').unwrap_or((entry, ""));
        let run = run(command).await;
        let printed = format!("{}{}", run.stderr, run.stdout);
        let shows_error = shown.lines().any(|line| line.starts_with("error:"));
        assert_eq!(run.code != Some(0), shows_error, "{printed}");
        for line in shown.lines().filter(|_| compares_output) {
            let start = lasting_words(line.split('…').next().unwrap());
            let is_printed = printed.lines().any(|it| lasting_words(it).starts_with(&start));
            assert!(is_printed, "the page shows:\n{line}\nbut the output is:\n{printed}");
        }
    }
}

#[tokio::test]
async fn the_commands_in_the_docs_work() {
    let w = World::new().await;
    w.shorten(&[Delay::FirstStatus, Delay::PoorOutlook]);
    let demo = w.spawn(&w.user, "demo --keep");
    demo.printed("export KUBECONFIG").await.unwrap();
    let output = demo.output();
    let export = output.lines().find(|it| it.starts_with("export KUBECONFIG")).unwrap();
    let run = async |script: &str| w.shell(&format!("{export}\n{script}")).await;
    let revisions = async || run("kubectl get cos,os -A -o name").await.ok().stdout;
    let own = revisions().await;
    // It stands in for the first page's chart, which is another project's.
    w.file("podinfo/charts/.keep", "");
    run("helm create podinfo/charts/podinfo").await.ok();

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let names = std::fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|it| it.into_string().unwrap()));
    names.retain(|name| name.ends_with(".md"));
    names.sort_by_key(|name| (name != CONCEPTS, name.clone()));
    let mut count = 0;
    for name in names {
        println!("{name}");
        let page = std::fs::read_to_string(folder.join(&name)).unwrap();
        for (language, block) in all_blocks(&page) {
            match language {
                "yaml" => {
                    let file = block.lines().next().and_then(|it| it.strip_prefix("# "));
                    w.file(file.expect("a YAML block starts with its file's name"), block);
                }
                "sh" => drop(run(block).await.ok()),
                "console" => check_session(block, &run, name != FIRST_PAGE).await,
                _ => {}
            }
            count += usize::from(["sh", "console"].contains(&language));
        }
        assert_eq!(revisions().await, own, "{name} leaves a release, or changes the demo's");
    }
    assert!(count >= 40, "only {count} blocks have commands");
    demo.terminate().await.unwrap();
}
