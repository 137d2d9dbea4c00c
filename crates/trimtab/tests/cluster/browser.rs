//! One page in a real browser.

use std::panic::AssertUnwindSafe;

use fantoccini::{Client, Locator};
use futures::FutureExt;
use serde_json::Value;

use crate::world::World;

#[path = "../support/webdriver.rs"]
mod webdriver;

/// It would run, or add an element, in text, an attribute, a comment, a title, a style or a script.
pub(crate) fn markup(place: &str) -> String {
    format!(
        r#"{place}"'></title></style></script>--><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;"#
    )
}

pub(crate) struct Browser(pub(crate) Client);

impl Browser {
    /// Runs `checks` on the page at `url`, and closes the browser even if they fail.
    pub(crate) async fn at(w: &World, url: &str, checks: impl AsyncFnOnce(&Self)) {
        let folder = w.file("local/browser/.keep", "");
        let (_driver, client) = webdriver::start(folder.parent().unwrap()).await.unwrap();
        let page = Self(client);
        page.0.goto(url).await.unwrap();
        let outcome = AssertUnwindSafe(checks(&page)).catch_unwind().await;
        page.0.close().await.unwrap();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        self.0.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    /// What a reader can see.
    pub(crate) async fn text(&self) -> String {
        self.evaluate("document.body.innerText").await.as_str().unwrap().to_owned()
    }

    /// The text of the first element that `selector` finds.
    pub(crate) async fn text_of(&self, selector: &str) -> String {
        let text = format!("document.querySelector({}).innerText", Value::from(selector));
        self.evaluate(&text).await.as_str().unwrap().to_owned()
    }

    /// Waits until `selector` finds an element.
    pub(crate) async fn has(&self, selector: &str) {
        self.until(&format!("document.querySelector({})", Value::from(selector))).await;
    }

    pub(crate) async fn count(&self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({}).length", Value::from(selector))).await
    }

    /// Makes the window as narrow as the browser allows, which is about that of a phone.
    pub(crate) async fn narrow(&self) {
        self.0.set_window_size(400, 800).await.unwrap();
    }

    pub(crate) async fn scrolls_sideways(&self) -> bool {
        self.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
            .await
            == true
    }

    /// Waits until the page has changed so that `expression` is true.
    pub(crate) async fn until(&self, expression: &str) {
        if let Err(error) = webdriver::until(&self.0, expression).await {
            panic!("{expression}: {error}\n{}", self.text().await);
        }
    }

    /// Waits until the element that `selector` finds shows `text`.
    pub(crate) async fn shows(&self, selector: &str, text: &str) {
        let [selector, text] = [selector, text].map(Value::from);
        self.until(&format!("document.querySelector({selector})?.innerText.includes({text})"))
            .await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        // The driver would not scroll to what is under a sticky header.
        let element = format!("document.querySelector({})", Value::from(selector));
        self.evaluate(&format!("{element}.scrollIntoView({{block: 'center'}})")).await;
        self.0.find(Locator::Css(selector)).await.unwrap().click().await.unwrap();
    }

    pub(crate) async fn type_in(&self, selector: &str, keys: &str) {
        self.0.find(Locator::Css(selector)).await.unwrap().send_keys(keys).await.unwrap();
    }
}
