//! Taking apart what `helm template` prints: the manifests, and then the hooks.

use trimtab_object::manifest::HELM_HOOK;

use super::Kind;
use crate::reading;

pub(crate) const SOURCE_COMMENT: &str = "# Source: ";

/// The manifests, and the hooks that follow them.
pub(super) fn split_hooks(output: &str) -> (&str, &str) {
    let is_hook = |document: &str| {
        let objects = reading::documents("", document.as_bytes()).unwrap_or_default();
        objects.iter().any(|object| !object["metadata"]["annotations"][HELM_HOOK].is_null())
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
    fn hooks_are_told_by_their_annotation_and_not_by_their_text() {
        let manifest = "---\n# Source: a\ndata:\n  a: |\n    helm.sh/hook: test\n";
        let hook = "---\n# Source: b\nmetadata: {annotations: {helm.sh/hook: test}}\n";
        assert_eq!(split_hooks(&[manifest, hook].concat()), (manifest, hook));
        assert_eq!(split_hooks(manifest), (manifest, ""));
    }
}
