//! What the manual points to exists. The cluster test `docs` runs its commands.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let root = glob::Pattern::escape(root().to_str().unwrap());
    glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap)
}

/// The first group of each match.
fn captures<'a>(pattern: &Regex, text: &'a str) -> Vec<&'a str> {
    pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.retain(|character| character.is_alphanumeric() || "-_".contains(character));
        text
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for page in files("*.md").chain(files("docs/*.md")) {
        for target in captures(&link, &prose(&page)) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !file.exists() || !anchor.is_empty() && !anchors(&file).iter().any(|it| it == anchor)
            {
                broken.push(format!("{}: {target}", page.display()));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(count > 100, "only {count} links were found");
}

#[test]
fn every_promise_names_tests_that_exist() {
    let test = Regex::new(r"#\[(?:tokio::)?test.*\s+(?:#\[.*\s+)*(?:async )?fn (\w+)").unwrap();
    let in_both_scopes = Regex::new(r"in_both_scopes!\(([^)]+)\)").unwrap();
    let mut tests = BTreeSet::new();
    for file in files("crates/**/*.rs") {
        let source = fs::read_to_string(file).unwrap();
        let lists = captures(&in_both_scopes, &source);
        let listed = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
        tests.extend(listed.chain(captures(&test, &source)).map(str::to_owned));
    }
    let long_checks = fs::read_to_string(root().join(".ci/long")).unwrap();
    let exists = |name: &str| {
        if let Some(start) = name.strip_suffix('…') {
            tests.iter().any(|test| test.starts_with(start))
        } else if let Some(part) = name.strip_prefix(".ci/long ") {
            long_checks.contains(&format!("\n{part}()"))
        } else {
            let folders = [root(), root().join("crates/trimtab/tests/cluster")];
            tests.contains(name) || folders.iter().any(|folder| folder.join(name).exists())
        }
    };

    let page = prose(&root().join("docs/promises.md"));
    let (_, table) = page.split_once("| Promise | Test |\n|---|---|\n").unwrap();
    let code = Regex::new("`([^`]+)`").unwrap();
    for row in table.lines().take_while(|line| line.starts_with('|')) {
        let (promise, named) = row.split_once(" | ").unwrap();
        let names = captures(&code, named);
        assert!(!names.is_empty() || named.contains("The simulation"), "{promise} names no test");
        for name in names {
            assert!(exists(name), "{promise}: there is no {name}");
        }
    }
}
