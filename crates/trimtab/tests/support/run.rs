//! What a command has printed, and checks of it.

use serde_json::Value;

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) name: String,
    pub(crate) args: String,
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    #[track_caller]
    fn check(self, is_met: bool, expected: &str) -> Self {
        assert!(
            is_met,
            "`{}` should {expected}. It gave {:?}:\n{}{}",
            self.args, self.code, self.stderr, self.stdout
        );
        self
    }

    fn mentions(&self, text: &str) -> bool {
        let text = text.replace("$N", &self.name);
        self.stdout.contains(&text) || self.stderr.contains(&text)
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        let is_met = self.code == Some(0);
        self.check(is_met, "succeed")
    }

    /// It failed for this reason, and not by running out of time.
    #[track_caller]
    pub(crate) fn fails(self, why: &str) -> Self {
        let is_met = self.code.is_some_and(|it| it != 0)
            && (why == "timed out" || !self.mentions("timed out"));
        self.check(is_met, "fail").says(why)
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let is_met = self.mentions(text);
        self.check(is_met, &format!("say {text:?}"))
    }

    #[track_caller]
    pub(crate) fn omits(self, text: &str) -> Self {
        let is_met = !self.mentions(text);
        self.check(is_met, &format!("not say {text:?}"))
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

/// Runs a command that can only end by its time-out, until a run has had the time to say all of `texts`.
///
/// `command` gets the flag `--timeout`, with twice the time for each try. So a slow machine needs more
/// tries, and comes to the same result.
pub(crate) async fn with_time_to_say(texts: &[&str], command: impl AsyncFn(&str) -> Run) -> Run {
    let mut seconds = 2;
    loop {
        let run = command(&format!("--timeout {seconds}s")).await;
        let has_said_all = texts.iter().all(|text| run.mentions(text));
        if has_said_all || !run.mentions("timed out") || seconds >= 64 {
            let run = texts.iter().fold(run, |run, text| run.says(text)).fails("timed out");
            // Not every message has the time, but none may have another.
            let has_time = run.mentions("timed out after");
            return if has_time { run.says(&format!("timed out after {seconds}s")) } else { run };
        }
        seconds *= 2;
    }
}
