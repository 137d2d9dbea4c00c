//! What a ServiceAccount needs in order to act. A release that deleted one of these as that account
//! could not finish its teardown.

use serde_json::Value;

use crate::{api::Account, json::Fields};

pub(super) fn is_account(object: &Value, account: &Account) -> bool {
    object.text("metadata.namespace") == account.namespace
        && object.text("metadata.name") == account.name
}

pub(super) fn is_home(namespace: &Value, account: &Account) -> bool {
    namespace.text("metadata.name") == account.namespace
}

pub(super) fn binds(binding: &Value, account: &Account) -> bool {
    binding.items("subjects").iter().any(|subject| {
        match (subject.text("kind"), subject.text("name")) {
            ("ServiceAccount", name) => {
                let namespace =
                    subject["namespace"].as_str().unwrap_or(binding.text("metadata.namespace"));
                name == account.name && namespace == account.namespace
            }
            ("User", name) => name == account.user(),
            (_, group) => group.strip_prefix("system:serviceaccounts:") == Some(&account.namespace),
        }
    })
}
