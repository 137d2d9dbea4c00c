//! Input that once took too much memory or time. Each runs under a cap of 1.5 GB, and with a time-out
//! that only quadratic work would reach.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

async fn render(w: &World, flags: &str) -> Run {
    w.shell(&format!("ulimit -d 1464843; trimtab render $N {flags} --timeout 80s >/dev/null")).await
}

const THING: &str = "apiVersion: example.org/v1\nkind: Thing\nmetadata: {name: a}\n";

#[tokio::test]
#[ignore = "it takes a gigabyte"]
async fn an_object_of_millions_of_small_maps_is_refused() {
    let w = World::new().await;
    w.file("maps.yaml", &format!("{THING}spec:\n{}", "- a: 1\n".repeat(3_000_000)));
    w.file("maps.json", &format!(r#"{{"spec": [{}{{}}]}}"#, r#"{"a":1},"#.repeat(3_000_000)));
    for file in ["maps.yaml", "maps.json"] {
        render(&w, &format!("-f {file}")).await.fails("MiB of memory").says(file);
    }
}

#[tokio::test]
async fn nulls_and_aliases_cannot_multiply_the_input() {
    let w = World::new().await;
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
    let w = World::new().await;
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
async fn millions_of_small_maps_are_refused_with_little_memory() {
    let w = World::new().await;
    crate::charts::chart(&w, &[config("a", "1")]);
    let maps = format!("[{}{{}}]", r#"{"a":1},"#.repeat(1_500_000));
    w.file("list.plan", &maps);
    w.file("maps.plan", &format!(r#"{{"format": 1, "plan": {maps}}}"#));
    // What the aliases repeat is within the limit for text.
    let padding = format!("# {}\n", "x".repeat(100_000));
    w.file(
        "maps.yaml",
        &format!("{padding}a: &a [{}]\nb: [{}]", "{}, ".repeat(2000), "*a, ".repeat(1000)),
    );
    for (command, refusal) in [
        ("apply $N --plan list.plan", "list.plan is damaged"),
        ("apply $N --plan maps.plan", "MiB of memory"),
        ("stack apply --plan maps.plan", "MiB of memory"),
        ("stack apply --plan - </dev/zero", "is damaged"),
        ("stack plan --file maps.yaml", "MiB of memory"),
        ("render $N -f maps.yaml", "MiB of memory"),
        ("render $N --helm ./chart --rules maps.yaml", "MiB of memory"),
        ("render $N --helm ./chart --values maps.yaml", "MiB of memory"),
    ] {
        let capped = format!("ulimit -d 300000; TOKIO_WORKER_THREADS=2 trimtab {command}");
        w.shell(&capped).await.fails(refusal);
    }
}
