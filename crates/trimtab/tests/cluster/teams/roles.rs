//! What Kubernetes' own roles allow, as far as trimtab relies on it.

use k8s_openapi::api::rbac::v1::ClusterRole;
use serde_json::Value;
use trimtab_client::{api::Collection, objects::Discovery};
use trimtab_driver::authority::{EDITORS_KINDS, is_open_to_editors};
use trimtab_object::json::Fields;

use crate::world::*;

#[tokio::test]
async fn the_edit_role_may_write_every_kind_that_is_taken_to_be_open_to_it() {
    let client = World::new().await.client.clone();
    let role = Collection::of::<ClusterRole>(None).get("system:aggregate-to-edit");
    let role: Value = role.send(&client).await.unwrap().json().unwrap();
    let catalog = Discovery::new(client).catalog(None).await.unwrap();
    let kinds = Vec::from_iter(catalog.kinds().filter(|it| is_open_to_editors(&it.kind)));
    assert_eq!(kinds.len(), EDITORS_KINDS.iter().map(|(_, kinds)| kinds.len()).sum::<usize>());
    for served in kinds {
        let wanted = [
            ("apiGroups", &*served.kind.group),
            ("resources", &served.plural),
            ("verbs", "create"),
            ("verbs", "patch"),
        ];
        let allows = |rule: &Value| {
            wanted.iter().all(|(list, word)| rule.items(list).iter().any(|it| it == word))
        };
        assert!(role.items("rules").iter().any(allows), "{}", served.kind);
    }
}
