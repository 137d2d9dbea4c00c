//! `--timeout` covers the whole command.

use crate::{objects::*, relay::Relay, world::*};

#[tokio::test]
async fn a_silent_server_is_named_when_the_time_is_up() {
    let w = World::new().await;
    let relay = Relay::start(&w).await;
    let flags = format!("--kubeconfig {} --timeout 5s", relay.kubeconfig);
    let objects = [deployment("web", "unready")];
    let silence = async {
        w.until("Deployment/web", |it| it.is_object()).await;
        relay.silence_all();
    };
    let (run, ()) = tokio::join!(w.try_apply(&objects, &flags), silence);
    run.fails("timed out").says("the connection to the API server has gone silent").omits("Pod");

    let flags = flags.replace("5s", "1s");
    let file = w.manifests(&objects);
    let commands = [
        "delete $N",
        "rollback $N --no-wait",
        "approve $N x",
        "resume $N",
        "import helm x",
        &format!("plan $N -f {file}"),
    ];
    let commands = commands.map(|command| format!("{command} {flags}"));
    for run in futures::future::join_all(commands.iter().map(|it| w.trimtab(it))).await {
        run.fails("timed out").says("the connection to the API server");
    }
}

#[tokio::test]
async fn the_timeout_covers_the_programs_that_a_command_runs_and_its_input() {
    let w = World::new().await;
    w.file("bin/helm", "#!/bin/sh\necho $$ >pid; exec /bin/sleep 600");
    w.shell("/bin/chmod +x bin/helm; /usr/bin/mkfifo endless").await.ok();
    w.shell("PATH=bin:$PATH trimtab apply $N --helm chart --timeout 2s")
        .await
        .fails("timed out")
        .says("helm");
    eventually(async || {
        w.shell("read -r pid <pid; ! /bin/grep -s 'State:.[RS]' /proc/$pid/status").await.code
            == Some(0)
    })
    .await;
    w.trimtab("render $N -f endless --timeout 1s").await.fails("timed out").says("the input");
}
