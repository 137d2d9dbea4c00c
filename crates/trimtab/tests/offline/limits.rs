//! Input that could take too much memory or time. Each runs under a cap of 1.5 GB, and with a time-out
//! that only quadratic work would reach.

use serde_json::{Value, json};

use crate::{Offline, objects::*, run::Run};

async fn render(w: &Offline, flags: &str) -> Run {
    w.shell(&format!("ulimit -d 1464843; trimtab render $N {flags} --timeout 80s >/dev/null")).await
}

const THING: &str = "apiVersion: example.org/v1\nkind: Thing\nmetadata: {name: a}\n";

#[tokio::test]
#[ignore = "it takes a gigabyte"]
async fn an_object_of_millions_of_small_maps_is_refused() {
    let w = Offline::new().await;
    w.file("maps.yaml", &format!("{THING}spec:\n{}", "- a: 1\n".repeat(3_000_000)));
    w.file("maps.json", &format!(r#"{{"spec": [{}{{}}]}}"#, r#"{"a":1},"#.repeat(3_000_000)));
    for file in ["maps.yaml", "maps.json"] {
        render(&w, &format!("-f {file}")).await.fails("MiB of memory").says(file);
    }
}

#[tokio::test]
async fn nulls_and_aliases_cannot_multiply_the_input() {
    let w = Offline::new().await;
    let nulls = json!({"spec": {"k".repeat(500_000): vec![Value::Null; 10_000]}});
    w.file("nulls.json", &object("example.org/v1", "Thing", "a", nulls).to_string());
    render(&w, "-f nulls.json").await.ok();

    let text = format!("{THING}spec: [&a {}{}]", "x".repeat(10_000), ", *a".repeat(92));
    for n in 0..330 {
        w.file(&format!("aliases/{n}.yaml"), &text.replace("name: a", &format!("name: a{n}")));
    }
    render(&w, "-f aliases").await.fails("larger than 256 MiB").says("aliases/");
}

#[tokio::test]
async fn many_rules_and_many_variables_are_read_in_linear_time() {
    let w = Offline::new().await;
    let objects = Vec::from_iter((0..10_000).map(|n| config(&format!("o{n}"), "1")));
    let rules = (0..10_000).flat_map(|n| {
        [
            json!({"select": {"kind": "ConfigMap", "name": format!("o{n}")}, "wave": n % 2}),
            json!({"select": {}, "wait": true}),
        ]
    });
    w.file("rules.json", &json!({"rules": Vec::from_iter(rules)}).to_string());
    render(&w, &format!("-f {} --rules rules.json", w.manifests(&objects)))
        .await
        .ok()
        .omits("warning");

    let variables = (0..120_000).map(|n| json!({"name": format!("V{}", n % 60_000), "value": "1"}));
    let web = deployment("web", "v1").with(&format!("{CONTAINER}.env"), Vec::from_iter(variables));
    render(&w, &format!("-f {}", w.manifests(&[web]))).await.ok().says("V0 is set twice");
}

#[tokio::test]
async fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let w = Offline::new().await;
    let many = |count| {
        (0..count).map(|n| format!("{}\n", config(&format!("c{n}"), ""))).collect::<String>()
    };
    let laughs: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    let waves: String = (0..257)
        .map(|n| format!("{}\n", config(&format!("c{n}"), "").control("wave", &n.to_string())))
        .collect();
    let render = |file: &str| {
        format!("ulimit -d 1500000; ulimit -t 60; trimtab render shop -f {file} > out.yaml")
    };
    for (text, refusal) in [
        (many(100_001), "at most 100000 objects"),
        (format!("a0: &a0 [lol]\n{laughs}"), "alias"),
        (format!("a: {}", "[".repeat(100_000)), "nested more than 100"),
        (config("a", &"x".repeat(4 << 20)).to_string(), "larger than the 3 MiB"),
        (waves, "the limit is 256"),
    ] {
        w.file("a.yaml", &text);
        w.shell(&render("a.yaml")).await.fails(refusal).says("error: ");
    }
    w.shell(&render("- < /dev/zero")).await.fails("larger than 256 MiB");
    w.file("a.yaml", &many(50_000));
    w.shell(&render("a.yaml")).await.ok();
}
