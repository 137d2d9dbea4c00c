//! Taking over objects that run already: from Helm, or from a cluster-wide release.

pub(crate) mod helm;
pub(crate) mod moving;
