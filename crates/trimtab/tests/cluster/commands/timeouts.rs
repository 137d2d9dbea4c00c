//! `--timeout` covers the whole command.

use serde_json::Value;

use crate::{objects::*, relay::Relay, world::*};

#[tokio::test]
async fn a_silent_server_is_named_when_the_time_is_up() {
    let w = World::new().await;
    let objects = [deployment("web", "unready")];
    let run =
        with_time_to_say(&["the connection to the API server has gone silent"], async |timeout| {
            let w = World::new().await;
            let relay = Relay::start(&w).await;
            let flags = format!("--kubeconfig {} {timeout}", relay.kubeconfig);
            let silence = async {
                w.until("Deployment/web", Value::is_object).await;
                relay.silence_all();
                std::future::pending().await
            };
            tokio::select! {
                run = w.try_apply(&objects, &flags) => run,
                never = silence => never,
            }
        });
    run.await.omits("Pod");

    let relay = Relay::start(&w).await;
    relay.silence_all();
    let file = w.manifests(&objects);
    let commands = [
        "delete $N",
        "rollback $N --no-wait",
        "approve $N x",
        "resume $N",
        "import helm x",
        &format!("plan $N -f {file}"),
    ];
    let commands = commands.map(|command| format!("{command} --kubeconfig {}", relay.kubeconfig));
    let runs =
        commands.iter().map(|command| w.times_out(command, &["the connection to the API server"]));
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn the_timeout_covers_the_programs_that_a_command_runs_and_its_input() {
    let w = World::new().await;
    w.file("bin/helm", "#!/bin/sh\necho $$ >pid; exec /bin/sleep 600");
    w.shell("/bin/chmod +x bin/helm; /usr/bin/mkfifo endless").await.ok();
    let apply = "PATH=bin:$PATH trimtab apply $N --helm chart";
    // The script prints the pid, which shows that Helm had started by then.
    let texts = ["helm was still running", "pid=helm-"];
    with_time_to_say(&texts, async |timeout| {
        let on_exit = "read -r pid <pid && printf pid=%s helm-$pid";
        w.shell(&format!("trap '{on_exit}' EXIT; {apply} {timeout}")).await
    })
    .await;
    eventually(async || {
        w.shell("read -r pid <pid; ! /bin/grep -s 'State:.[RS]' /proc/$pid/status").await.code
            == Some(0)
    })
    .await;
    w.trimtab("render $N -f endless --timeout 1s").await.fails("timed out").says("the input");
}
