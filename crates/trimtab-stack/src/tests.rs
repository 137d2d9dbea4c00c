use std::path::Path;

use serde_json::json;

use crate::{Imported, Stack, file::Source, model::Layer, schedule};

const FILE: &str = "\
name: platform
defaults: {timeout: 10m, createNamespace: true}
releases:
- name: issuers
  namespace: certs
  files: [issuers/]
  needs: [certs]
- name: certs
  namespace: certs
  helm: {chart: ./chart, version: 1.10, values: [a.yaml, {replicas: 2, mode: 0755}]}
  labels: {tier: base}
- name: shop/web
  kustomize: web
  needs: [issuers]
  timeout: 30s
environments:
  prod:
    context: prod-eu
    releases:
      certs: {helm: {values: [prod.yaml]}}
      web: {enabled: false}
";

fn parse(text: &str, environment: Option<&str>) -> Result<Stack, String> {
    Stack::parse(&Source { name: "trimtab.yaml", text }, Path::new("ops"), environment)
        .map_err(|error| error.to_string())
}

fn active(stack: &Stack) -> Vec<String> {
    stack
        .entries
        .iter()
        .filter(|entry| entry.is_active())
        .map(|entry| entry.id.to_string())
        .collect()
}

#[test]
fn an_environment_is_merged_over_the_releases_which_come_after_their_needs() {
    assert_eq!(active(&parse(FILE, None).unwrap()), ["certs", "issuers", "shop/web"]);
    let prod = parse(FILE, Some("prod")).unwrap();
    assert_eq!(
        (active(&prod), prod.context()),
        (vec!["certs".into(), "issuers".into()], Some("prod-eu"))
    );
    let certs = &prod.entries[0];
    let inline = Layer::Inline("trimtab.yaml:10".into(), json!({"replicas": 2, "mode": 0o755}));
    assert_eq!(
        certs.values,
        [Layer::File("ops/a.yaml".into()), inline, Layer::File("ops/prod.yaml".into())]
    );
    let chart = certs.chart.as_ref().unwrap();
    assert_eq!((&*chart.reference, chart.version.as_deref()), ("ops/./chart", Some("1.10")));
    assert_eq!([0, 2].map(|at| prod.entries[at].timeout.as_secs()), [600, 30]);
}

#[test]
fn a_mistake_gets_an_error_that_points_at_its_line() {
    for (right, wrong, error) in [
        (
            "  needs: [certs]",
            "  need: [certs]",
            "trimtab.yaml:7: unknown key \"need\". Did you mean needs?",
        ),
        ("values: [prod", "valeus: [prod", ":20: unknown key \"valeus\". Did you mean values?"),
        (
            "[certs]",
            "[cert]",
            ":7: the stack has no release \"cert\". Did you mean certs?\n    needs: [cert]\n            ^",
        ),
        (
            "labels: {tier: base}",
            "needs: [web]",
            ":7: these releases need each other: issuers → certs → shop/web → issuers",
        ),
        ("[issuers]", "[web]", ":14: these releases need each other: shop/web → shop/web"),
        ("name: shop/web", "name: certs", ":12: the release certs is also on line 8"),
        ("name: issuers", "name: Issuers", ":4: \"Issuers\" cannot name a release"),
        ("  kustomize: web", "  enabled: true", ":12: shop/web has nothing to apply"),
        ("kustomize: web", "namespace: other", ":13: shop/web can hold only objects in shop"),
        ("30s", "30", ":15: write a timeout like"),
        ("{replicas: 2, mode: 0755}", "2", ":10: give the path of a file, or a map"),
        ("      web:", "      webb:", ":21: the stack has no release \"webb\""),
        ("name: platform", "name:", ":1: this needs a value"),
        (FILE, "# nothing", "trimtab.yaml is empty"),
        ("30s", "{{ .Values.timeout }}", "no templating"),
    ] {
        let message = parse(&FILE.replace(right, wrong), None).unwrap_err();
        assert!(message.contains(error), "{wrong}: {message}");
    }
    assert!(parse(FILE, Some("prd")).unwrap_err().contains("Did you mean prod?"));
}

#[test]
fn a_selector_goes_by_labels_names_and_namespaces() {
    let select = |selector| {
        let mut stack = parse(FILE, None).unwrap();
        stack.select(selector).map(|()| active(&stack).join(" ")).map_err(|error| error.to_string())
    };
    assert_eq!(select("tier=base").unwrap(), "certs");
    assert_eq!(select("namespace==certs, !tier").unwrap(), "issuers");
    assert_eq!(select("name!=certs").unwrap(), "issuers shop/web");
    assert!(select("tier=top").unwrap_err().contains("matches no release"));
    assert!(select("tier in (a)").is_err() && select("").is_err());
}

#[test]
fn each_release_starts_as_soon_as_its_own_needs_have_ended() {
    use futures::{FutureExt, future};
    let started = parking_lot::Mutex::new(Vec::new());
    // The first never ends.
    let needs = [vec![], vec![], vec![1], vec![0, 2]];
    let running = schedule::run(&needs, |at, needed: Vec<&usize>| {
        started.lock().push((at, Vec::from_iter(needed.into_iter().copied())));
        async move { if at == 0 { future::pending().await } else { at * 10 } }
    });
    assert_eq!(running.now_or_never(), None);
    assert_eq!(started.into_inner(), [(0, vec![]), (1, vec![]), (2, vec![10])]);
}

#[test]
fn a_helmfile_becomes_a_stack_that_names_what_it_leaves_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("helmfile.yaml");
    let helmfile = "
repositories: [{name: main, url: 'https://example.org/charts'}, {name: reg, url: example.org/oci, oci: true}]
helmDefaults: {timeout: 600, wait: true, atomic: true}
releases:
- {name: db, namespace: a, chart: main/postgres, version: 1.2.3, set: [{name: size.max, value: '3'}, {name: 'l[0]', value: x}]}
- {name: db, namespace: b, chart: reg/postgres, installed: false, hooks: [{}], force: false}
- {name: web, namespace: b, chart: ./web, needs: [a/db, db, gone], values: [web.yaml, env.yaml.gotmpl], secrets: [s.yaml]}
";
    std::fs::write(&path, helmfile).unwrap();
    let Imported { text, omissions } = Imported::from_helmfile(&path).unwrap();
    let stack = parse(&text, None).unwrap();
    let [a, b, web] = &stack.entries[..] else { panic!("{text}") };
    let [first, second] = [a, b].map(|entry| entry.chart.clone().unwrap());
    assert_eq!(
        (a.id.name(), first.release.as_deref(), first.repo.as_deref()),
        ("a-db", Some("db"), Some("https://example.org/charts"))
    );
    assert!(
        matches!(&a.values[..], [Layer::Inline(_, values)] if *values == json!({"size": {"max": 3}}))
    );
    assert_eq!((&*second.reference, b.is_enabled), ("oci://example.org/oci/postgres", false));
    assert_eq!(
        (&web.needs[..], web.timeout.as_secs(), web.secrets.len()),
        (&[a.id.clone(), b.id.clone()][..], 600, 1)
    );
    let expected =
        ["helmDefaults.atomic", "db: set l[0]", "db: hooks", "env.yaml.gotmpl", "\"gone\""];
    assert_eq!(omissions.len(), expected.len(), "{omissions:?}");
    assert!(
        omissions.iter().zip(expected).all(|(omission, part)| omission.contains(part)),
        "{omissions:?}"
    );
}
