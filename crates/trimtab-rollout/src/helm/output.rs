//! Taking apart what `helm template` prints: the files of `crds/`, the manifests, and then the hooks.

use trimtab_object::manifest::HELM_HOOK;

use super::{CrdFile, Kind};

pub(crate) const SOURCE_COMMENT: &str = "# Source: ";

/// The places in `files` of those that `output` begins with, and the rest of it.
///
/// Helm copies such a file as it is, with any `# Source:` lines of its own. So only its content shows
/// where it ends.
pub(super) fn split_crds<'a>(mut output: &'a str, files: &[CrdFile<'_>]) -> (Vec<usize>, &'a str) {
    let first = |output: &'a str| {
        let header = output.trim_start().strip_prefix("---\n")?.strip_prefix(SOURCE_COMMENT)?;
        let (path, body) = header.split_once('\n')?;
        let candidates = files.iter().enumerate().filter(|(_, file)| path.ends_with(file.name));
        let matches = candidates.filter_map(|(at, file)| {
            let rest = body.strip_prefix(str::from_utf8(file.content).ok()?.trim_end())?;
            Some((at, rest.trim_start()))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with("---\n"))
        });
        matches.min_by_key(|(_, rest)| rest.len())
    };
    let mut found = Vec::new();
    while let Some((at, rest)) = first(output) {
        found.push(at);
        output = rest;
    }
    found.sort_unstable();
    found.dedup();
    (found, output)
}

/// The manifests, and the hooks that follow them.
pub(super) fn split_hooks(output: &str) -> (&str, &str) {
    let is_hook = |document: &str| {
        let object = serde_saphyr::from_str::<serde_json::Value>(document).unwrap_or_default();
        !object["metadata"]["annotations"][HELM_HOOK].is_null()
    };
    let mut end = output.len();
    for (start, _) in output.rmatch_indices(&format!("---\n{SOURCE_COMMENT}")) {
        if start > 0 && !output[..start].ends_with('\n') {
            continue;
        } else if !is_hook(&output[start..end]) {
            break;
        }
        end = start;
    }
    output.split_at(end)
}

/// The kinds of which an error of Helm's says that the cluster does not serve them.
pub(super) fn unknown_kinds(error: &str) -> Vec<Kind> {
    let kind = |rest: &str| {
        let (kind, rest) = rest.split_once("\" in version \"")?;
        Some(Kind::new(rest.split_once('"')?.0, kind))
    };
    error.split("no matches for kind \"").skip(1).filter_map(kind).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_crds_ends_where_its_content_does() {
        let content = "a: 1\n---\n# Source: x/templates/y.yaml\nb: 2\n";
        let file = |content: &'static str| CrdFile {
            path: String::new(),
            name: "crds/a.yaml",
            content: content.as_bytes(),
        };
        let rest = "---\n# Source: x/templates/z.yaml\nc: 3\n";
        let output = format!("---\n# Source: x/charts/sub/crds/a.yaml\n{content}\n{rest}");
        assert_eq!(
            split_crds(&output, &[file("a: 1\n"), file(content), file("d: 4")]),
            (vec![1], rest)
        );
    }

    #[test]
    fn hooks_are_told_by_their_annotation_and_not_by_their_text() {
        let manifest = "---\n# Source: a\ndata:\n  a: |\n    helm.sh/hook: test\n";
        let hook = "---\n# Source: b\nmetadata: {annotations: {helm.sh/hook: test}}\n";
        assert_eq!(split_hooks(&[manifest, hook].concat()), (manifest, hook));
        assert_eq!(split_hooks(manifest), (manifest, ""));
    }
}
