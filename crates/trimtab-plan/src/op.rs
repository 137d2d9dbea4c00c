//! A ready-made step around a future, and the typed values that such steps hand to each other.

use std::{
    error::Error,
    fmt,
    sync::{Arc, OnceLock},
};

use futures::future::BoxFuture;

use crate::{Action, Hold, Severity, Step, StepId};

/// Any error, so that `?` works on anything inside an [`Op`].
pub type BoxError = Box<dyn Error + Send + Sync>;

type Predicate = Box<dyn Fn(&BoxError) -> bool + Send>;

/// A step made from a future, which is first polled when the step runs.
#[must_use]
pub struct Op {
    action: Action,
    target: String,
    fingerprint: Option<String>,
    id: Option<StepId>,
    dependencies: Vec<StepId>,
    hold: Option<Hold>,
    severity: Severity,
    harmless: Vec<Predicate>,
    work: Option<BoxFuture<'static, Result<(), BoxError>>>,
}

impl Op {
    /// A step that does `work`. See [`Step::target`] for how to word `target`.
    pub fn new(
        action: Action,
        target: impl Into<String>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        Self {
            action,
            target: target.into(),
            fingerprint: None,
            id: None,
            dependencies: Vec::new(),
            hold: None,
            severity: Severity::Fatal,
            harmless: Vec::new(),
            work: Some(Box::pin(work)),
        }
    }

    /// A step that creates `target`.
    pub fn create(
        target: impl Into<String>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(Action::Create, target, work)
    }

    /// A step that updates `target`.
    pub fn update(
        target: impl Into<String>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(Action::Update, target, work)
    }

    /// A step that deletes `target`.
    pub fn delete(
        target: impl Into<String>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(Action::Delete, target, work)
    }

    /// A step whose result later steps can use. The value is no part of any description or hash.
    pub fn returning<T: Send + Sync + 'static>(
        id: impl Into<StepId>,
        action: Action,
        target: impl Into<String>,
        work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
    ) -> (Self, Output<T>) {
        let output = Output { id: id.into(), value: Arc::new(OnceLock::new()) };
        let slot = Arc::clone(&output.value);
        let op = Self::new(action, target, async move {
            let value = work.await?;
            slot.get_or_init(|| value);
            Ok(())
        });
        (op.named(output.id.clone()), output)
    }

    /// A step that depends on the one behind `input`, and is given its result.
    pub fn using<T, F>(
        input: &Output<T>,
        action: Action,
        target: impl Into<String>,
        work: impl FnOnce(T) -> F + Send + 'static,
    ) -> Self
    where
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send,
    {
        let id = input.id.clone();
        let input = input.clone();
        Self::new(action, target, async move { work(input.get()?.clone()).await }).after(id)
    }

    /// Gives the step an id, so that others can depend on it.
    pub fn named(self, id: impl Into<StepId>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Runs the step only once the step with this id has succeeded.
    pub fn after(mut self, id: impl Into<StepId>) -> Self {
        self.dependencies.push(id.into());
        self
    }

    /// Shows the step as pending, and does not run it: it is "waiting for `what`".
    pub fn waiting_for(self, what: impl Into<String>) -> Self {
        Self { hold: Some(Hold::Waiting(what.into().into())), ..self }
    }

    /// Sets what stands for the step in the plan's hash. See [`Step::fingerprint`].
    pub fn fingerprinted(self, fingerprint: impl Into<String>) -> Self {
        Self { fingerprint: Some(fingerprint.into()), ..self }
    }

    /// Lets the plan go on, with a warning, if the step fails.
    pub fn best_effort(self) -> Self {
        Self { severity: Severity::BestEffort, ..self }
    }

    /// Declares harmless the errors of type `E` for which `harmless` is true.
    pub fn tolerate<E: Error + 'static>(
        mut self,
        harmless: impl Fn(&E) -> bool + Send + 'static,
    ) -> Self {
        self.harmless.push(Box::new(move |error| error.downcast_ref().is_some_and(&harmless)));
        self
    }
}

impl Step for Op {
    type Context = ();
    type Error = BoxError;

    fn action(&self) -> Action {
        self.action
    }

    fn target(&self) -> String {
        self.target.clone()
    }

    async fn run(&mut self, (): &()) -> Result<(), BoxError> {
        self.work.take().ok_or("the step has already run")?.await
    }

    fn fingerprint(&self) -> String {
        self.fingerprint.as_ref().unwrap_or(&self.target).clone()
    }

    fn id(&self) -> Option<&StepId> {
        self.id.as_ref()
    }

    fn dependencies(&self) -> &[StepId] {
        &self.dependencies
    }

    fn hold(&self) -> Option<Hold> {
        self.hold.clone()
    }

    fn severity(&self, error: &BoxError) -> Severity {
        let harmless = self.harmless.iter().any(|harmless| harmless(error));
        if harmless { Severity::Harmless } else { self.severity }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Op").field(&self.describe()).finish()
    }
}

/// The result of an [`Op::returning`] step, there once that step has run.
///
/// It never prints its value, which is often a credential.
pub struct Output<T> {
    id: StepId,
    value: Arc<OnceLock<T>>,
}

impl<T> Output<T> {
    /// The id of the step that gives the value, for [`Op::after`].
    pub fn id(&self) -> StepId {
        self.id.clone()
    }

    /// The value. It is missing before its step has run, and if that step gave any error.
    pub fn get(&self) -> Result<&T, MissingOutput> {
        self.value.get().ok_or_else(|| MissingOutput(self.id()))
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        Self { id: self.id(), value: Arc::clone(&self.value) }
    }
}

impl<T> fmt::Debug for Output<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.id).finish()
    }
}

/// An [`Output`] was read, but its step has given no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the step {0} has given no output")]
pub struct MissingOutput(StepId);
