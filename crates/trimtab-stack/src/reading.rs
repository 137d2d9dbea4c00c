//! Reading a stack file, with its lock file, for the environments and the variables of one command.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use trimtab_input::{Error, Sandbox, helm::Library, hint};
use trimtab_rollout::names::is_namespace_name;

use crate::{
    Stack,
    file::{Environment, File},
    lock::LockFile,
    model::Layer,
    resolving::Resolver,
    scope::Scope,
    source::Source,
    variables::{self, VariableSource, Variables},
};

pub(crate) const RELEASES: usize = 5000;

/// A stack file that has been parsed, and is not yet resolved for an environment.
pub struct StackFile {
    pub(crate) path: PathBuf,
    source: Arc<Source>,
    pub(crate) file: File,
    /// The variables of the command line, in its order.
    given: Vec<(String, String)>,
    pub(crate) library: Arc<Library>,
    sandbox: Option<Arc<Sandbox>>,
}

impl StackFile {
    /// Reads and parses the file. An error has its name, the line, and that line's text. Pinned charts are kept
    /// in the folder `cache`.
    pub fn read(
        path: &Path,
        variables: &[(String, String)],
        cache: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let library = Arc::new(Library::new(cache));
        Ok(Self { given: variables.to_vec(), library, ..Self::parse(path, Source::read(path)?)? })
    }

    /// Like [`read`](Self::read), for a file of a repository. Nothing that it names can be outside that.
    pub fn read_in(
        sandbox: Arc<Sandbox>,
        path: &Path,
        variables: &[(String, String)],
        cache: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let path = sandbox.root().join(path);
        sandbox.confine(&path).map_err(Error)?;
        Ok(Self { sandbox: Some(sandbox), ..Self::read(&path, variables, cache)? })
    }

    pub(crate) fn parse(path: &Path, source: Source) -> Result<Self, Error> {
        let file = File::parse(&source)?;
        if let Some(surplus) = file.releases.get(RELEASES) {
            return Err(source.error(surplus, format!("a stack has at most {RELEASES} releases")));
        }
        Ok(Self {
            path: path.to_owned(),
            source: Arc::new(source),
            file,
            given: Vec::new(),
            library: Arc::default(),
            sandbox: None,
        })
    }

    /// The stack in each of these environments, or in none if there are none. A lock file is obeyed.
    pub fn stacks(&self, environments: &[String]) -> Result<Vec<Stack>, Error> {
        let mut chosen = environments.iter().enumerate();
        if let Some((_, name)) = chosen.find(|(at, name)| environments[..*at].contains(name)) {
            return Err(Error(format!("the environment {name} is given twice")));
        }
        // Check the other environments too, so that a mistake in one is found early.
        for (name, other) in
            self.file.environments.iter().filter(|(name, _)| !environments.contains(name))
        {
            let names = self
                .file
                .releases
                .iter()
                .filter_map(|release| Some(&release.value.name.as_ref()?.0.value));
            if !names.chain(other.releases.keys()).any(|name| variables::has_reference(name)) {
                Resolver::new(&self.scope(Some(name))?, &self.file, other)?;
            }
        }
        let names = environments
            .iter()
            .map(|name| Some(name.as_str()))
            .chain(environments.is_empty().then_some(None));
        let mut stacks = names.map(|name| self.unlocked(name)).collect::<Result<Vec<_>, _>>()?;
        self.refuse_unknown_variables(&stacks)?;
        if let Some(lock) = LockFile::beside(&self.path)? {
            stacks
                .iter_mut()
                .flat_map(|stack| &mut stack.entries)
                .for_each(|entry| lock.pin(entry));
        }
        Ok(stacks)
    }

    /// The stack in one environment, or in none.
    pub fn stack(&self, environment: Option<&str>) -> Result<Stack, Error> {
        let stacks = self.stacks(environment.map(str::to_owned).as_slice())?;
        stacks
            .into_iter()
            .next()
            .ok_or_else(|| Error(format!("{} gives no stack", self.source.name)))
    }

    fn environment(&self, name: &str) -> Result<&Environment, Error> {
        self.file.environments.get(name).ok_or_else(|| {
            let known = self.file.environments.keys().map(String::as_str);
            Error(format!(
                "{} has no environment {name:?}. {}",
                self.source.name,
                hint(name, known)
            ))
        })
    }

    fn scope(&self, environment: Option<&str>) -> Result<Scope, Error> {
        let mut variables = Variables::default();
        variables.declare(&self.source, &self.file.vars, VariableSource::File);
        if let Some(name) = environment {
            variables.declare(
                &self.source,
                &self.environment(name)?.vars,
                VariableSource::Environment,
            );
        }
        self.given.iter().for_each(|(name, text)| variables.give(name, text));
        let folder = self.path.parent().unwrap_or(Path::new("")).to_owned();
        Ok(Scope {
            source: Arc::clone(&self.source),
            path: self.path.clone(),
            folder,
            sandbox: self.sandbox.clone(),
            given: self.given.clone(),
            variables,
        })
    }

    /// The stack in one environment, as if there were no lock file.
    pub(crate) fn unlocked(&self, name: Option<&str>) -> Result<Stack, Error> {
        let (scope, none) = (Arc::new(self.scope(name)?), Environment::default());
        let environment = name.map(|name| self.environment(name)).transpose()?.unwrap_or(&none);
        let stack_name = scope.text(&self.file.name)?;
        if !is_namespace_name(&stack_name) {
            return Err(scope.error(
                &self.file.name,
                "name a stack with at most 63 lower-case letters, digits and hyphens",
            ));
        }
        Ok(Stack {
            name: stack_name,
            environment: name.map(str::to_owned),
            environments: self.file.environments.keys().cloned().collect(),
            context: scope
                .optional(environment.context.as_ref().or(self.file.context.as_ref()))?
                .filter(|name| !name.is_empty()),
            entries: Resolver::new(&scope, &self.file, environment)?.entries()?,
            has_selector: false,
            sync_namespace: None,
            scope,
            library: Arc::clone(&self.library),
        })
    }

    /// A variable that the file does not declare, and that nothing refers to, is misspelt. The one that it was
    /// meant for would silently keep its default.
    fn refuse_unknown_variables(&self, stacks: &[Stack]) -> Result<(), Error> {
        let is_known = |name: &str| {
            let reference = variables::reference(name);
            let mut files = stacks.iter().flat_map(files_with_variables);
            self.file.vars.contains_key(name)
                || self.source.text.contains(&reference)
                || files.any(|path| {
                    Source::read_input(&path).is_ok_and(|file| file.text.contains(&reference))
                })
        };
        let problem = |name: &str| {
            let hint = hint(name, self.file.vars.keys().map(String::as_str));
            format!(
                "the variable {name:?} is not among the file's vars, and nothing refers to it. {hint}"
            )
        };
        let environments =
            stacks.iter().filter_map(|stack| self.file.environments.get(stack.environment()?));
        if let Some((name, at)) =
            environments.flat_map(|own| &own.vars).find(|(name, _)| !is_known(name))
        {
            return Err(self.source.error(at, problem(name)));
        }
        match self.given.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => Err(Error(format!("--var: {}", problem(name)))),
            None => Ok(()),
        }
    }
}

impl Stack {
    /// The stack with these variables too. Those that it was read with win.
    pub(crate) fn with_variables(
        self,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        if variables.is_empty() {
            return Ok(self);
        }
        let Scope { source, path, given, .. } = &*self.scope;
        let file = StackFile {
            given: variables.clone().into_iter().chain(given.clone()).collect(),
            library: Arc::clone(&self.library),
            ..StackFile::parse(path, Source::new(&source.name, &*source.text))?
        };
        let mut stack = file.stack(self.environment())?;
        stack.has_selector = self.has_selector;
        for entry in stack.entries.iter_mut().filter(|_| self.has_selector) {
            entry.is_selected =
                self.entries.iter().any(|own| own.id == entry.id && own.is_selected);
        }
        Ok(stack)
    }
}

/// The files of values and of patches.
fn files_with_variables(stack: &Stack) -> impl Iterator<Item = PathBuf> {
    stack.entries.iter().flat_map(|entry| {
        let values = entry.values.layers.iter().filter_map(|layer| match layer {
            Layer::File(path) => Some(path.clone()),
            Layer::Inline(_) => None,
        });
        values.chain(
            entry
                .patches
                .iter()
                .filter_map(|patch| stack.scope.path(patch.value.path.as_ref()?).ok()),
        )
    })
}
