//! A message for an incoming webhook that takes Slack's format, as most chat tools' do.

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use trimtab_object::shorten;

use super::{Delivery, Notice};
use crate::api::{StackSync, short};

/// Discord takes 2,000 characters.
const BYTES: usize = 1800;

/// `text` as it is written, with no link and no mention in it. Whoever can commit chooses much of it.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}

pub(super) fn delivery(
    url: Result<SecretString, String>,
    sync: &StackSync,
    notice: &Notice<'_>,
) -> Delivery {
    let (commit, subject) = (short(&notice.record.commit), &notice.record.subject);
    let text = format!("The sync {}, at {commit} ({subject}): {}", sync.id(), notice.text());
    let body = json!({"text": shorten(&escape(&text), BYTES)});
    // The URL is the credential, so no error may quote any of it.
    let sending = async move {
        let reply = super::post(&super::client(None)?, url?.expose_secret(), &body).send().await;
        match reply.map_err(|_| "its webhook cannot be reached")?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("its webhook answered {status}")),
        }
    };
    Box::pin(async { sending.await.map_err(|why: String| format!("the chat was not told: {why}")) })
}
