//! Which commit of a repository is meant. It is pure.

use semver::{Version, VersionReq};

use crate::api::GitSource;

#[derive(Clone, Debug)]
pub(crate) enum Reference {
    /// `HEAD`, or the full name of a branch or a tag.
    Named(String),
    /// The highest tag in any of these ranges, which are written as this text.
    Versions(Vec<VersionReq>, String),
    Commit(String),
}

fn is_object_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether git would take `name` for the name of one reference, and for nothing else.
fn is_name(name: &str) -> bool {
    let is_special = |character: char| character.is_control() || " ~^:?*[\\".contains(character);
    !name.is_empty() && !name.contains(is_special) && !name.contains("..") && !name.contains("@{")
}

/// Reads a range as Helm and Flux write it. Cargo's syntax needs commas, and takes `1.2.3` for `^1.2.3`.
fn range(text: &str) -> Result<VersionReq, semver::Error> {
    let (mut comparators, mut pending) = (Vec::new(), String::new());
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        let version = word.trim_start_matches(['<', '>', '=', '~', '^']);
        pending += &word[..word.len() - version.len()];
        if !version.is_empty() {
            let is_wildcard = version.split('.').any(|part| ["*", "x", "X"].contains(&part));
            let operator = if pending.is_empty() && !is_wildcard { "=" } else { &pending };
            comparators.push(format!("{operator}{}", version.strip_prefix('v').unwrap_or(version)));
            pending.clear();
        }
    }
    comparators.extend((!pending.is_empty()).then_some(pending));
    comparators.join(",").parse()
}

impl Reference {
    pub(crate) fn parse(source: &GitSource) -> Result<Self, String> {
        let named = |field: &str, prefix: &str, name: &str| match is_name(name) {
            true => Ok(Self::Named(format!("{prefix}{name}"))),
            false => Err(format!("spec.git.{field}: git allows no such name as {name:?}")),
        };
        match source {
            GitSource { branch: Some(name), .. } => named("branch", "refs/heads/", name),
            GitSource { tag: Some(name), .. } => named("tag", "refs/tags/", name),
            GitSource { semver: Some(text), .. } => {
                let ranges = text.split("||").map(range).collect::<Result<_, _>>();
                Ok(Self::Versions(
                    ranges.map_err(|error| format!("spec.git.semver: {error}"))?,
                    text.clone(),
                ))
            }
            GitSource { commit: Some(id), .. } if is_object_id(id) => {
                Ok(Self::Commit(id.to_lowercase()))
            }
            GitSource { commit: Some(_), .. } => {
                Err("spec.git.commit: give all 40 or 64 digits".to_owned())
            }
            _ => Ok(Self::Named("HEAD".to_owned())),
        }
    }

    /// What `git ls-remote` has to list. A commit needs nothing.
    pub(super) fn patterns(&self) -> Vec<String> {
        match self {
            Self::Named(name) => vec![name.clone(), format!("{name}^{{}}")],
            Self::Versions(..) => vec!["refs/tags/*".to_owned()],
            Self::Commit(_) => Vec::new(),
        }
    }

    /// What to fetch, and the id of its commit, given the output of `git ls-remote`.
    pub(super) fn choose(&self, listing: &str) -> Result<(String, String), String> {
        let listed = || {
            listing
                .lines()
                .filter_map(|line| line.split_once('\t'))
                .filter(|(id, _)| is_object_id(id))
        };
        let name = match self {
            Self::Commit(id) => return Ok((id.clone(), id.clone())),
            Self::Named(name) => name,
            Self::Versions(ranges, text) => {
                let versions = listed().filter_map(|(_, name)| {
                    let tag = name.strip_prefix("refs/tags/")?;
                    Some((Version::parse(tag.strip_prefix('v').unwrap_or(tag)).ok()?, name))
                });
                let allowed = versions
                    .filter(|(version, _)| ranges.iter().any(|range| range.matches(version)));
                allowed
                    .max()
                    .ok_or_else(|| format!("the repository has no tag in the range {text}"))?
                    .1
            }
        };
        // An annotated tag is listed twice, the second time with its commit.
        let found = listed().rfind(|(_, own)| own.strip_suffix("^{}").unwrap_or(own) == name);
        let (id, _) = found.ok_or_else(|| format!("the repository has no {name}"))?;
        Ok((name.to_owned(), id.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first digit of the chosen commit.
    fn chosen(source: GitSource) -> Result<String, String> {
        let references = [
            "refs/heads/a/refs/heads/main",
            "refs/heads/main",
            "refs/tags/1.2.0",
            "refs/tags/v1.10.0",
            "refs/tags/v1.10.0^{}",
            "refs/tags/v2.0.0-rc.1",
            "refs/tags/latest",
        ];
        let lines = references
            .iter()
            .zip(0..)
            .map(|(name, digit)| format!("{}\t{name}\n", digit.to_string().repeat(40)));
        Ok(Reference::parse(&source)?.choose(&String::from_iter(lines))?.1[..1].to_owned())
    }

    #[test]
    fn a_range_gives_the_commit_of_its_highest_tag() {
        for (range, expected) in [
            ("1.x", Some("4")),
            ("*", Some("4")),
            (">= 1.0.0 <1.10", Some("2")),
            ("v1.2.0", Some("2")),
            ("~1.2 || 3.x", Some("2")),
            (">=2.0.0-0", Some("5")),
            ("3.x", None),
            (">=", None),
        ] {
            let source = GitSource { semver: Some(range.to_owned()), ..GitSource::default() };
            assert_eq!(chosen(source).ok().as_deref(), expected, "{range}");
        }
    }

    #[test]
    fn a_branch_is_found_by_its_whole_name_and_is_no_pattern() {
        let branch = |name: &str| {
            chosen(GitSource { branch: Some(name.to_owned()), ..GitSource::default() })
        };
        assert_eq!(branch("main").as_deref(), Ok("1"));
        assert!(branch("other").unwrap_err().contains("has no refs/heads/other"));
        for name in ["*", "a:refs/heads/b", "main^", ""] {
            assert!(branch(name).unwrap_err().contains("spec.git.branch"), "{name}");
        }
    }
}
