//! Encrypted values in random places of a chart, and every command's output searched for them.
//!
//! `TRIMTAB_SECRET_SEEDS=20` runs that many seeds in the place of one.

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use sha2::{Digest, Sha256};
use trimtab_testenv::SimulatedNode;

use super::{secrets::encrypt, *};
use crate::charts::chart;

const PLAN_FORMATS: [&str; 5] = ["text --full", "markdown", "html", "json", "yaml"];
const FORMATS: [&str; 3] = ["text", "json", "yaml"];

struct Secrets {
    password: String,
    /// It holds the password.
    token: String,
    pin: u32,
}

impl Secrets {
    fn new(random: &mut Rng) -> Self {
        let password = String::from_iter((0..14).map(|_| random.lowercase()));
        let token = format!("{password}-{}", String::from_iter((0..8).map(|_| random.lowercase())));
        Self { password, token, pin: random.u32(7000..10_000) }
    }

    /// Each pipeline that a chart may have, with what it gives.
    fn forms(&self) -> [(&'static str, String); 8] {
        let Self { password, token, pin } = self;
        [
            (".Values.password", password.clone()),
            (".Values.token | trimPrefix .Values.password", token[password.len()..].to_owned()),
            (".Values.pin", pin.to_string()),
            (".Values.password | b64enc", STANDARD.encode(password)),
            (
                "print `root:` .Values.password | b64enc",
                STANDARD.encode(format!("root:{password}")),
            ),
            (".Values.token | upper", token.to_uppercase()),
            (".Values.password | sha256sum", hex::encode(Sha256::digest(password))),
            (".Values.password | trunc 7", password[..7].to_owned()),
        ]
    }
}

/// Writes a chart. Each of its places has a random one of `pipelines`, or none.
fn plant(w: &World, random: &mut Rng, pipelines: &[&str], step: usize) {
    let mut any = || match random.choice(pipelines).filter(|_| random.u8(..5) > 0) {
        Some(pipeline) => format!("{{{{ {pipeline} }}}}"),
        None => "none".to_owned(),
    };
    let mut running = |workload: Value, container: &str| {
        let env =
            json!([{"name": "A", "value": any()}, {"name": "B", "value": format!("x={}", any())}]);
        let args = json!([format!("--key={}", any()), "--level={{ .Values.level }}"]);
        workload.with(&format!("{container}.env"), env).with(&format!("{container}.args"), args)
    };
    let image = format!("{{{{ .Values.user }}}}:{}", 15 + step);
    let mut objects = vec![
        running(deployment("web", &image), CONTAINER),
        running(job("migrate", "v1"), CONTAINER).hook("pre-install,pre-upgrade,pre-rollback"),
        running(job("farewell", "v1"), CONTAINER).hook("pre-delete"),
    ];
    let check = running(pod("check", "v1"), "spec.containers.0").hook("test");
    let file = format!("first: {}\nlevel: {{{{ .Values.level }}}}\nlast: {}\n", any(), any());
    objects.extend([
        check.annotated(SimulatedNode::OUTPUT, &format!("saw {} and {}", any(), any())),
        config("file", &file).annotated("checksum", &any()),
        config("plain", "{{ .Values.level }}"),
        config("lasting", &any()).with(&format!("data.key{step}"), any()),
        config(&format!("only-in-{step}"), &any()),
        secret("db", json!({"password": any()})).annotated("hint", &any()),
    ]);
    chart(w, &objects);
    w.file("chart/templates/NOTES.txt", &format!("Log in with {} or {}.", any(), any()));
}

/// Runs commands, and searches what they print for all that has ever been secret.
struct Search<'a> {
    w: &'a World,
    seed: u64,
    planted: Vec<String>,
}

impl Search<'_> {
    fn check(&self, source: &str, output: &str) {
        let words = Vec::from_iter(output.split(|character: char| !character.is_alphanumeric()));
        for value in &self.planted {
            // Four digits stand in many a hash.
            let is_shown =
                if value.len() > 4 { output.contains(value) } else { words.contains(&&**value) };
            assert!(!is_shown, "seed {}: `{source}` shows {value}:\n{output}", self.seed);
        }
    }

    async fn run(&self, args: &str) -> Run {
        let run = self.w.trimtab(args).await;
        self.check(args, &format!("{}{}", run.stdout, run.stderr));
        run
    }

    /// Each output says all of `readable`.
    async fn in_each(&self, formats: &[&str], args: &str, readable: &[&str]) {
        let runs = formats.iter().map(async |format| {
            let run = self.run(&format!("{args} -o {format}")).await.ok();
            readable.iter().fold(run, |run, text| run.says(text));
        });
        futures::future::join_all(runs).await;
    }
}

async fn upgrade_and_search(seed: u64) {
    let (w, mut random) = (World::new().await, Rng::with_seed(seed));
    let mut search = Search { w: &w, seed, planted: Vec::new() };
    let ui = w.spawn(&w.user, "ui --no-open -n $N");
    ui.printed("/?token=").await.unwrap();
    let output = ui.output();
    let (origin, token) = output.lines().find_map(|line| line.split_once("/?token=")).unwrap();

    // The second step rotates and moves every secret, and the third removes their file.
    for step in 1..=3 {
        let (secrets, level) = (Secrets::new(&mut random), format!("verbosity{step}"));
        let mut helm =
            json!({"chart": "./chart", "values": [{"level": level, "user": "postgres"}]});
        let forms = if step < 3 { secrets.forms().to_vec() } else { Vec::new() };
        if step < 3 {
            let Secrets { password, token, pin } = &secrets;
            encrypt(
                &w,
                json!({"user": "postgres", "password": password, "token": token, "pin": pin}),
            )
            .await;
            helm["secrets"] = json!(["secrets.yaml"]);
        }
        plant(&w, &mut random, &Vec::from_iter(forms.iter().map(|(pipeline, _)| *pipeline)), step);
        search.planted.extend(forms.into_iter().map(|(_, value)| value));
        write(&w, &[json!({"name": "$N", "helm": helm})]);

        let (image, old_image) =
            (format!("postgres:{}", 15 + step), format!("postgres:{}", 14 + step));
        let readable = if step > 1 { vec![&*image, &old_image, &level] } else { vec![&*image] };
        search.in_each(&PLAN_FORMATS, "stack plan", &readable).await;
        search.run("stack apply --dry-run --full").await.ok();
        search.run(&format!("stack apply -o {}", FORMATS[step - 1])).await.ok();

        search.in_each(&["json", "yaml"], "get $N", &[&image, &level]).await;
        search.in_each(&["json"], "get $N 1", &["postgres:16", "verbosity1"]).await;
        search.run(&format!("test $N -o {}", FORMATS[step - 1])).await.ok().says("saw ");
        search.run("values $N 1").await.fails("--show-secrets");
        for command in ["delete $N --dry-run", "stack delete --dry-run"] {
            search
                .in_each(if step == 2 { &PLAN_FORMATS } else { &["json"] }, command, &["farewell"])
                .await;
        }
        if step == 1 {
            continue;
        }
        for command in
            ["notes $N", "notes $N 1", "status $N", "history $N", "list -n $N", "stack status"]
        {
            search.in_each(if step == 2 { &FORMATS } else { &["json"] }, command, &[]).await;
        }
        search.in_each(&PLAN_FORMATS, &format!("diff $N {} {step}", step - 1), &readable).await;
        search.in_each(&PLAN_FORMATS, "rollback $N --dry-run", &[&image, &old_image]).await;
        for (view, text) in [("", "web"), ("view=history", "Revision 2"), ("view=diff", &*image)] {
            let address = w.expand(&format!("{origin}/releases/$N?token={token}&{view}"));
            eventually(async || {
                let page = http().get(&address).send().await.unwrap().text().await.unwrap();
                search.check(view, &page);
                page.contains(text)
            })
            .await;
        }
    }
    search.run("values $N").await.ok().says("verbosity3");
    search.run("rollback $N 1").await.ok();
    // The release has left the file.
    write(&w, &[simple(&w, "other", &[])]);
    search.in_each(&PLAN_FORMATS, "stack plan --prune --adopt", &["farewell"]).await;
    search.run("stack apply --prune --adopt").await.ok();
}

#[tokio::test]
async fn planted_secrets_show_in_no_output_and_all_else_stays_readable() {
    let seeds = std::env::var("TRIMTAB_SECRET_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        Box::pin(upgrade_and_search(seed)).await;
    }
}
