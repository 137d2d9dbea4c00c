//! A step of an operator's plan: an author's [`Op`], or a write to a child.

use trimtab_plan::{Action, BoxError, Hold, Op, Plan, Policy, Severity, Step, StepId};

pub(super) struct Task {
    op: Op,
    /// What it is called, where that is not its action.
    pub(super) verb: Option<&'static str>,
    /// What follows the target in its description.
    note: &'static str,
    pub(super) dependencies: Vec<StepId>,
    pub(super) hold: Option<Hold>,
    pub(super) policy: Policy,
    pub(super) losses: Vec<String>,
}

impl From<Op> for Task {
    fn from(op: Op) -> Self {
        Self {
            verb: None,
            note: "",
            dependencies: op.dependencies().to_vec(),
            hold: op.hold(),
            policy: Policy::Default,
            losses: Vec::new(),
            op,
        }
    }
}

impl Task {
    pub(super) fn noting(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

pub(super) fn tasks(plan: Plan) -> Plan<Task> {
    plan.into_iter().map(Task::from).collect()
}

impl Step for Task {
    type Context = ();
    type Error = BoxError;

    fn action(&self) -> Action {
        self.op.action()
    }

    fn target(&self) -> String {
        self.op.target()
    }

    fn run(&mut self, cx: &()) -> impl Future<Output = Result<(), BoxError>> + Send {
        self.op.run(cx)
    }

    fn describe(&self) -> String {
        format!("{} {}{}", self.verb.unwrap_or(self.action().as_str()), self.target(), self.note)
    }

    fn fingerprint(&self) -> String {
        self.op.fingerprint()
    }

    fn id(&self) -> Option<&StepId> {
        self.op.id()
    }

    fn dependencies(&self) -> &[StepId] {
        &self.dependencies
    }

    fn policy(&self) -> Policy {
        self.policy
    }

    fn losses(&self) -> &[String] {
        &self.losses
    }

    fn hold(&self) -> Option<Hold> {
        self.hold.clone()
    }

    fn severity(&self, error: &BoxError) -> Severity {
        self.op.severity(error)
    }
}
