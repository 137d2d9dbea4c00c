use crate::*;

fn package(texts: &[&str]) -> Result<Package, Error> {
    let mut input = Input::new();
    for (index, text) in texts.iter().enumerate() {
        input.add_reader(&format!("{index}.yaml"), text.as_bytes())?;
    }
    input.package("shop", "home")
}

fn object(kind: &str, name: &str, annotations: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}, annotations: {{{annotations}}}}}}}\n"
    )
}

#[test]
fn phases_follow_waves_and_hooks_come_after_the_first_definitions() {
    let text = [
        object("Pod", "late", "argocd.argoproj.io/sync-wave: '2'"),
        object("Pod", "both", "helm.sh/hook: 'pre-install, post-upgrade'"),
        object("Pod", "test", "helm.sh/hook: test"),
        object("Pod", "app", ""),
        object("Service", "app", ""),
        object("Secret", "early", "trimtab.dev/wave: '-1'"),
        object("Namespace", "home", "trimtab.dev/wave: '-1'"),
    ];
    let package = package(&[&text.concat()]).unwrap();
    let names: Vec<_> = package.template.spec.phases().iter().map(|phase| &*phase.name).collect();
    let expected = "wave-minus-1-definitions pre-hooks wave-minus-1-config config workloads wave-2-workloads post-hooks";
    assert_eq!(names.join(" "), expected);
    assert_eq!(Vec::from_iter(package.source.hooks.keys()), ["test"]);
    let without = self::package(&[&text.concat().replace(&text[2], "")]).unwrap();
    assert_eq!(package.template.hash(), without.template.hash());
}

#[test]
fn the_hash_depends_on_no_order_no_format_and_no_repetition() {
    let a = object("ConfigMap", "a", "");
    let b = object("Secret", "b", "");
    let list =
        r#"{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "a"}}]}"#;
    let pulled = format!("Pulled: example.org/shop:1\nDigest: sha256:00\n{a}");
    let hash = |texts: &[&str]| package(texts).unwrap().template.hash();
    for texts in [&[&*b, &a][..], &[&b, &a, &a], &[list, &b], &[&pulled, &b]] {
        assert_eq!(hash(texts), hash(&[&a, &b]));
    }
    assert_ne!(hash(&[&a]), hash(&[&a, &b]));
}

#[test]
fn bad_input_is_refused_with_its_file_and_line() {
    let (a, other) =
        (object("ConfigMap", "a", ""), object("ConfigMap", "a, namespace: home", "a: b"));
    let space = object("Namespace", "a", "");
    let elsewhere = object("Namespace", "a, namespace: b", "a: b");
    for (texts, expected) in [
        (&[&*a, "\n\nkind: Pod\napiVersion: v1"][..], "1.yaml:3: a Pod: metadata.name: is missing"),
        (&["apiVersion: v1\nmetadata: {name: a}"], "0.yaml:1: the object a: kind: is missing"),
        (
            &["apiVersion: v1\nkind: Pod\nmetadata: {generateName: a-}"],
            "0.yaml:1: Pod a-: metadata.generateName: every",
        ),
        (&[&a, &other], "1.yaml:2: ConfigMap home/a is also at 0.yaml:2, with different content"),
        (&[&space, &elsewhere], "1.yaml:2: Namespace a is also at 0.yaml:2"),
        (&["# nothing\n---\n"], "0.yaml: no objects"),
        (
            &["a:\u{a0}b\nc: d"],
            "0.yaml:2: invalid YAML: mapping values are not allowed in this context. Line 1 has a non-breaking",
        ),
        (&["- a\n"], "0.yaml:1: this document is not an object"),
    ] {
        let error = package(texts).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn rules_set_controls_by_selector_and_name_their_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let with_rules = |rules: &str| {
        let path = folder.path().join("rules.yaml");
        std::fs::write(&path, rules).unwrap();
        let mut input = Input::new();
        input
            .add_reader("a.yaml", (object("Pod", "a", "") + &object("Pod", "b", "")).as_bytes())?;
        input.set_rules(&path)?;
        input.package("shop", "home")
    };
    let package =
        with_rules("mode: Observe\nrules: [{select: {name: b}, wave: 1}, {select: {kind: Job}}]")
            .unwrap();
    assert_eq!(package.template.spec.phases()[1].name, "wave-1-workloads");
    assert_eq!(package.deployment()["spec"]["mode"], "Observe");
    assert!(package.warnings()[0].ends_with("rules[1] selects no object"));
    assert!(with_rules("").unwrap().warnings()[0].ends_with("holds no rules"));
    for (rules, expected) in [
        ("rules: [{select: {nmae: b}}]", "rules[0].select.nmae: unknown field"),
        (
            "rules: [{select: {}, assertions: [{type: CEL, cel: {expression: '1 +'}}]}]",
            "rules[0].assertions: ",
        ),
        ("rules: [{select: {}, deletionPolicy: keep}]", "use delete or orphan"),
    ] {
        let error = with_rules(rules).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

fn phases(package: &Package) -> String {
    Vec::from_iter(package.template.spec.phases().iter().map(|phase| &*phase.name)).join(" ")
}

#[test]
fn argo_cds_hooks_run_when_they_say_or_not_at_all() {
    let with = |annotations: &str| {
        package(&[&object("Service", "app", ""), &object("Pod", "hook", annotations)]).unwrap()
    };
    for (types, expected, warning) in [
        ("PreSync", "pre-hooks config", ""),
        ("Sync", "config workloads", ""),
        ("PostSync", "config post-hooks", ""),
        ("Sync, PostSync", "config workloads post-hooks", ""),
        ("PreSync,SyncFail", "pre-hooks config", "it does not run as a SyncFail hook"),
        ("PostDelete", "config", "skipped, because argocd.argoproj.io/hook is PostDelete"),
        ("SyncFail", "config", "skipped, because argocd.argoproj.io/hook is SyncFail"),
        ("Skip,Sync", "config", "skipped, because argocd.argoproj.io/hook is Skip"),
    ] {
        let package = with(&format!("argocd.argoproj.io/hook: '{types}'"));
        assert_eq!(phases(&package), expected, "{types}");
        assert_eq!(package.warnings().concat().replace("1.yaml:2: Pod hook: ", ""), warning);
    }
    let both = with("argocd.argoproj.io/hook: PreSync, helm.sh/hook: post-install");
    assert_eq!(phases(&both), "config post-hooks");
}

#[test]
fn only_a_list_of_objects_is_unwrapped() {
    let stored = |kind: &str, rest: &str| {
        let text = format!("{{apiVersion: example.org/v1, kind: {kind}, {rest}}}");
        let bundle = package(&[&text]).unwrap().bundles.remove(0);
        serde_json::from_slice::<Value>(bundle.content()).unwrap()["object"].take()
    };
    for items in [json!({"a": 1}), json!(["a"]), json!([{"cidr": "a"}]), json!([]), json!("a")] {
        let object = stored("AllowList", &format!("metadata: {{name: a}}, items: {items}"));
        assert_eq!((object.text("kind"), &object["items"]), ("AllowList", &items));
    }
    for name in ["", "metadata: {name: all},"] {
        let object = stored("AllowList", &format!("{name} items: [{{metadata: {{name: a}}}}]"));
        assert_eq!(object["kind"], "Allow");
    }
}

#[test]
fn a_misspelt_annotation_is_told_the_nearest() {
    let warnings = |text: &str| package(&[text]).unwrap().warnings().concat();
    for (written, nearest) in [
        ("trimtab.dev/deletion-polcy", "trimtab.dev/deletion-policy"),
        ("trimtab.io/deletionPolicy", "trimtab.dev/deletion-policy"),
        ("trimtab.dev/ignoreFields", "trimtab.dev/ignore-fields"),
        ("helm.sh/resource-polciy", "helm.sh/resource-policy"),
        ("argocd.argoproj.io/sync-option", "argocd.argoproj.io/sync-options"),
    ] {
        assert_eq!(
            warnings(&object("Pod", "a", &format!("{written}: orphan"))),
            format!(
                "0.yaml:2: Pod a: the annotation {written} has no effect. Did you mean {nearest}?"
            )
        );
    }
    let fine = "trimtab.dev/paused: 'true', helm.sh/chart: a, trimtab.dev/deletion-policy: orphan";
    assert_eq!(warnings(&object("Pod", "a", fine)), "");
    let label = object("Pod", "a, labels: {trimtab.dev/deletion-policy: orphan}", "");
    assert!(warnings(&label).ends_with("Make it an annotation"));
}
