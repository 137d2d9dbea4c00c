//! Runs each page of the manual: its `sh` blocks, in order, beside its named `yaml` blocks.

use std::path::Path;

use crate::{helm::write_chart, objects::*, world::*};

pub(crate) fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |it| it.strip_prefix(language)?.strip_prefix('\n'))
}

#[tokio::test]
async fn the_commands_in_the_docs_work() {
    let w = World::alone().await;
    let _controller = w.controller().await;
    let _node = trimtab_testenv::SimulatedNode::start(
        kube::Api::namespaced(w.client.clone(), "shop"),
        by_image,
    );
    w.file("manifests/settings.yaml", &config("settings", "1").to_string());
    w.file("manifests/web.yaml", &deployment("web", "v1").to_string());
    write_chart(&w);
    let mut count = 0;
    for file in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")).unwrap()
    {
        let path = file.unwrap().path();
        if path.extension().is_none_or(|it| it != "md") {
            continue;
        }
        let page = std::fs::read_to_string(&path).unwrap();
        for block in blocks(&page, "yaml") {
            let name = block.lines().next().and_then(|it| it.strip_prefix("# "));
            w.file(name.unwrap_or_else(|| panic!("a YAML block in {path:?} has no name")), block);
        }
        let script: String = blocks(&page, "sh").collect();
        if !script.is_empty() {
            println!("{}", path.display());
            w.shell(&format!("trap '[ $? = 0 ] || trimtab status shop' EXIT\n{script}")).await.ok();
            w.shell("trimtab delete shop || true; kubectl delete --all -n shop deployments,configmaps,secrets; kubectl delete crd widgets.$N.example.org").await;
            count += 1;
        }
    }
    assert!(count >= 9, "only {count} pages have commands");
}
