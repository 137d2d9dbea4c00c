use std::path::Path;

use futures::FutureExt;
use serde_json::{Value, json};

use crate::{
    Stack, StackFile,
    model::{Layer, Rules},
    reading::RELEASES,
    schedule,
    source::Source,
    values,
};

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

fn parse_in(folder: &Path, text: &str, environment: Option<&str>) -> Result<Stack, String> {
    let file = StackFile::parse(&folder.join("trimtab.yaml"), Source::new("trimtab.yaml", text));
    let stacks = file.and_then(|file| file.stacks(&Vec::from_iter(environment.map(str::to_owned))));
    stacks.map(|mut stacks| stacks.remove(0)).map_err(|error| error.to_string())
}

fn parse(text: &str, environment: Option<&str>) -> Result<Stack, String> {
    parse_in(Path::new("ops"), text, environment)
}

/// The values that the chart of the release at this index gets.
fn values_of(stack: &Stack, index: usize) -> Result<Value, String> {
    let entry = &stack.entries[index];
    let read =
        values::read(entry, &stack.scope, &[], &stack.scope.bounds(entry)).now_or_never().unwrap();
    read.map(|(values, _)| values.json).map_err(|error| error.to_string())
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
    let [first, Layer::Inline(inline), last] = &certs.values.layers[..] else { panic!() };
    assert_eq!(inline.value, json!({"replicas": 2, "mode": 0o755}));
    assert_eq!(
        [first, last],
        [&Layer::File("ops/a.yaml".into()), &Layer::File("ops/prod.yaml".into())]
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
        let message = parse(&FILE.replace(right, wrong), None).err().unwrap();
        assert!(message.contains(error), "{wrong}: {message}");
    }
    assert!(parse(FILE, Some("prd")).err().unwrap().contains("Did you mean prod?"));
}

#[test]
fn a_selector_goes_by_labels_names_and_namespaces() {
    let select = |selectors: &str| {
        let mut stacks = [parse(FILE, None).unwrap()];
        let selected =
            Stack::select(&mut stacks, &Vec::from_iter(selectors.split(';').map(str::to_owned)));
        selected.map(|()| active(&stacks[0]).join(" ")).map_err(|error| error.to_string())
    };
    assert_eq!(select("tier=base;name=web").unwrap(), "certs shop/web");
    assert!(select("tier=base;name=wbe").unwrap_err().contains("\"name=wbe\" matches no release"));
    assert_eq!(select("tier=base").unwrap(), "certs");
    assert_eq!(select("namespace==certs, !tier").unwrap(), "issuers");
    assert_eq!(select("name!=certs").unwrap(), "issuers shop/web");
    assert!(select("tier=top").unwrap_err().contains("matches no release"));
    assert!(select("tier in (a)").is_err() && select("").is_err());
}

#[test]
fn each_release_starts_as_soon_as_its_own_needs_have_ended() {
    use futures::future;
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
fn the_needs_of_a_selected_release_can_be_included() {
    let mut stacks = [parse(FILE, None).unwrap()];
    Stack::select(&mut stacks, &["name=issuers".to_owned()]).unwrap();
    stacks[0].include_needs();
    assert_eq!(active(&stacks[0]), ["certs", "issuers"]);
}

#[test]
fn rules_are_merged_from_the_defaults_the_release_and_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let keep = json!({"select": {"kind": "Secret"}, "deletionPolicy": "orphan"});
    let wave = json!({"select": {}, "wave": 1});
    let defaults = json!({"onFailure": "RollBack", "guardData": false, "rules": [wave]});
    let own = json!({"guardData": true, "mode": "Approve", "progressDeadlineMinutes": 5, "rules": [keep]});
    let prod = json!({"mode": null, "progressDeadlineMinutes": 30, "rules": [wave]});
    for (name, rules) in [("own", &own), ("prod", &prod), ("typo", &json!({"mod": 1}))] {
        std::fs::write(folder.path().join(name), rules.to_string()).unwrap();
    }
    let rules = |own: &Value, prod: &Value| {
        let file = json!({
            "name": "shop",
            "defaults": {"rules": defaults},
            "releases": [{"name": "web", "files": ["web"], "rules": own}],
            "environments": {"prod": {"releases": {"web": {"rules": prod}}}},
        });
        parse_in(folder.path(), &file.to_string(), Some("prod"))
            .map(|mut stack| stack.entries.remove(0).rules)
    };
    let merged = json!({"onFailure": "RollBack", "guardData": true, "progressDeadlineMinutes": 30, "rules": [wave, keep, wave]});
    for own in [own, json!("own")] {
        for prod in [&prod, &json!("prod")] {
            let found = rules(&own, prod).unwrap();
            assert!(
                matches!(&found, Some(Rules::Inline { document, shared: 1, .. }) if *document == merged),
                "{found:?}"
            );
        }
        assert!(rules(&own, &json!("typo")).err().unwrap().contains("typo:1: mod"));
    }
}

#[test]
fn an_environment_cannot_name_a_release_twice() {
    let text = "{name: a, releases: [{name: shop/web, files: [a]}], environments: {prod: {releases: {web: {}, shop/web: {}}}}}";
    assert!(parse(text, None).err().unwrap().contains("names shop/web twice"));
}

/// A stack of `count` releases, the first of which has `first` as its values, and each other `rest`.
fn with_values(count: usize, first: &str, rest: &str) -> Result<Value, String> {
    let release = |number| {
        let values = if number == 0 { first } else { rest };
        format!("- {{name: r{number}, helm: {{chart: a/b, values: [{values}]}}}}\n")
    };
    let stack = parse(
        &format!("name: a\nreleases:\n{}", String::from_iter((0..count).map(release))),
        None,
    )?;
    assert_eq!(stack.entries.len(), count);
    values_of(&stack, count - 1)
}

#[test]
fn a_file_is_read_up_to_the_stated_limits_and_refused_past_them() {
    let values =
        format!("{{{}}}", String::from_iter((0..20).map(|key| format!("k{key}: {key}, "))));
    assert_eq!(with_values(200, &format!("&shared {values}"), "*shared").unwrap()["k19"], 19);
    assert_eq!(with_values(RELEASES, &values, &values).unwrap()["k19"], 19);
    assert!(with_values(RELEASES + 1, "{}", "{}").unwrap_err().contains("at most 5000"));

    // The file, its releases, one of them, its `helm` and its `values` are five levels.
    let nested = |levels| format!("{}1{}", "{a: ".repeat(levels), "}".repeat(levels));
    assert_eq!(with_values(1, &nested(95), "").unwrap().pointer(&"/a".repeat(95)).unwrap(), 1);
    assert!(with_values(1, &nested(96), "").unwrap_err().contains("nested more than 100"));

    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}], ", n - 1));
    let laughs = format!("{{a0: &a0 x, {}}}", String::from_iter(laughs));
    assert!(with_values(1, &laughs, "").unwrap_err().contains("aliases expand"));
    assert!(with_values(1, "&own {a: *own}", "").unwrap_err().starts_with("trimtab.yaml:3: "));
}

const WITH_VARIABLES: &str = r#"name: platform
vars: {domain: example.org, host: "é.${vars.domain}", version: &version 1.10, same: *version, count: 2, pager: no, tag: null}
repositories: {acme: "https://charts.${vars.domain}", images: {url: "oci://example.org/charts/", plainHttp: true}}
defaults: {serviceAccount: deployer}
releases:
- name: shop/web
  helm:
    chart: acme/web
    version: ${vars.version}
    values:
    - url: https://${vars.host}/${vars.same}
      count: ${vars.count}
      ${vars.domain}: "$${vars.domain} ${HOME} $$"
    set: {image.tag: "${vars.tag}", "list[1]": 1.10, gone: null}
    setString: {text: 3}
environments:
  prod:
    vars: {domain: example.com, tag: "a: b, c", pager: true}
    releases:
      pager: {enabled: "${vars.pager}", serviceAccount: "", helm: {chart: images/pager}, needs: [web]}
"#;

#[test]
fn variables_keep_their_types_and_their_spelling_and_change_no_structure() {
    let prod = parse(WITH_VARIABLES, Some("prod")).unwrap();
    let expected = json!({
        "url": "https://é.example.com/1.10",
        "count": 2,
        "example.com": "${vars.domain} ${HOME} $$",
        "image": {"tag": "a: b, c"},
        "list": [null, "1.10"],
        "gone": null,
        "text": "3",
    });
    assert_eq!(values_of(&prod, 0).unwrap(), expected);
    let used =
        Vec::from_iter(prod.scope.variables.used().into_iter().map(|variable| variable.name));
    assert_eq!(used, ["count", "domain", "host", "pager", "same", "tag", "version"]);
}

#[test]
fn repositories_have_names_and_an_environment_can_add_a_release() {
    assert_eq!(active(&parse(WITH_VARIABLES, None).unwrap()), ["shop/web"]);
    let prod = parse(WITH_VARIABLES, Some("prod")).unwrap();
    assert_eq!(active(&prod), ["shop/web", "pager"]);
    let [web, pager] = [0, 1].map(|at| prod.entries[at].chart.clone().unwrap());
    assert_eq!(web.remote().unwrap().to_string(), "web 1.10 from https://charts.example.com");
    assert_eq!((&*pager.reference, pager.plain_http), ("oci://example.org/charts/pager", true));
    let accounts = [0, 1].map(|at| prod.entries[at].account.as_ref().map(|account| account.user()));
    assert_eq!(accounts, [Some("system:serviceaccount:shop:deployer".to_owned()), None]);
}

#[test]
fn a_variable_that_is_missing_or_misspelt_is_an_error_at_its_line() {
    let values = |text: &str, environment| values_of(&parse(text, environment)?, 0);
    let missing = values(WITH_VARIABLES, None).unwrap_err();
    assert!(missing.starts_with("trimtab.yaml:14: the variable tag has no value"), "{missing}");
    let laughs = String::from_iter(
        (1..12).map(|n| format!("a{n}: '{}', ", format!("${{vars.a{}}}", n - 1).repeat(9))),
    );
    for (right, wrong, error) in [
        (
            "${vars.count}",
            "${vars.cuont}",
            ":12: there is no variable \"cuont\". Did you mean count?",
        ),
        ("${vars.count}", "${vars.count", ":12: this reference has no closing brace"),
        (
            "domain: example.com",
            "domian: example.com",
            ":18: the variable \"domian\" is not among the file's vars",
        ),
        ("domain: example.com", "domain: '${vars.host}'", "refers to itself"),
        ("domain: example.com", "domain: [a]", ":3: the variable domain is a map or a list"),
        ("pager: true", "pager: maybe", ":20: this must be true or false"),
        ("\"${vars.tag}\"", "${vars.tag}", "put a variable in quotes"),
        ("image.tag:", "url.tag:", ":14: cannot set url.tag"),
        ("count: 2,", &format!("a0: x, {laughs} count: '${{vars.a11}}',"), "more than 64 MiB"),
    ] {
        let message = values(&WITH_VARIABLES.replace(right, wrong), Some("prod")).unwrap_err();
        assert!(message.contains(error), "{wrong}: {message}");
    }
}
