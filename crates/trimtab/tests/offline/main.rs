//! The `trimtab` program with no cluster. `$N` is the name of the test's release and namespace.
#![cfg(test)]

// The tests, by feature.
mod charts;
mod files;
mod helmfile;
mod limits;
mod manual;
mod plans;

// What they share with the cluster tests.
#[path = "../support/chart_files.rs"]
mod chart_files;
#[expect(dead_code, reason = "the cluster tests use the rest")]
#[path = "../support/objects.rs"]
mod objects;
#[expect(dead_code, reason = "the cluster tests use the rest")]
#[path = "../support/run.rs"]
mod run;
#[expect(dead_code, reason = "the cluster tests use the rest")]
#[path = "../support/workdir.rs"]
mod workdir;

use std::{ops::Deref, path::Path};

use tempfile::TempDir;
use trimtab_testenv::Program;

use crate::{
    run::Run,
    workdir::{TRIMTAB, Workdir},
};

/// A folder whose commands have no cluster to reach.
struct Offline {
    workdir: Workdir,
    _parent: TempDir,
}

impl Deref for Offline {
    type Target = Workdir;

    fn deref(&self) -> &Workdir {
        &self.workdir
    }
}

impl Offline {
    async fn new() -> Self {
        let parent = TempDir::new().unwrap();
        Self { workdir: Workdir::new(parent.path()).await, _parent: parent }
    }

    /// One with Helm 4, and one with Helm 3.
    async fn with_each_helm() -> [Self; 2] {
        let mut older = Self::new().await;
        older.workdir.helm = Program::Helm3.locate().await.unwrap();
        [Self::new().await, older]
    }

    async fn run(&self, program: &Path, args: &str) -> Run {
        self.workdir.run(program, Path::new("absent"), args).await
    }

    async fn trimtab(&self, args: &str) -> Run {
        self.run(&TRIMTAB, args).await
    }

    async fn kubectl(&self, args: &str) -> Run {
        self.run(&Program::Kubectl.locate().await.unwrap(), args).await
    }

    async fn shell(&self, script: &str) -> Run {
        self.file("script.sh", script);
        self.run(Path::new("/bin/sh"), "-ex script.sh").await
    }
}
