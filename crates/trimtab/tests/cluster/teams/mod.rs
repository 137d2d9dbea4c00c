//! Several teams on one cluster: namespaced releases, service accounts and their rights.

mod accounts;
mod forgeries;
mod namespaced;
mod roles;
