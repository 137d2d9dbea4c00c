//! The same random requests go to the simulated server and to a real one, and must end alike.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use trimtab_client::api::Collection;
use trimtab_object::{
    json::Fields,
    live::{FieldPath, Managers},
    names::{FIELD_MANAGER, mark},
};
use trimtab_simulation::{
    objects::{CLAIM, CRD, INNER, SPACE, WIDGET, manifest},
    server::Server,
};
use trimtab_testenv::ControlPlane;

/// What a verdict rests on.
fn essence(object: Option<&Value>) -> Value {
    json!(object.map(|object| {
        let covers = Managers::of(object).we_cover(&FieldPath::dotted("data.value"));
        json!([
            object.text("data.value"),
            object.label(mark::GROUP),
            object.annotation(mark::REVISION),
            covers
        ])
    }))
}

#[tokio::test]
async fn the_simulated_server_answers_as_the_real_one_does() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.admin("test").unwrap().client().await.unwrap();
    let real = Collection::of::<ConfigMap>(Some("default"));
    let mut server = Server::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut codes = std::collections::BTreeSet::new();
    // The uid and version of each state so far: the simulated one's, and the real one's.
    let mut states: Vec<[Value; 2]> = Vec::new();
    for round in 0..500 {
        let create_only = [0; 2].map(|_| json!({"resourceVersion": "1"}));
        let seen =
            states.iter().rev().nth(random.usize(..4).saturating_sub(2)).unwrap_or(&create_only);
        let value = random.u8(..3);
        let request = random.u8(..7);
        let wanted = |seen: &Value| {
            let mut object = manifest("a", value);
            object["metadata"] = json!({"name": "a", "labels": {mark::GROUP: "shop"}, "annotations": {mark::REVISION: value.to_string()}});
            trimtab_object::json::map_at(&mut object, &["metadata"])
                .extend(seen.as_object().cloned().unwrap());
            object
        };
        let (simulated, call) = match request {
            0 | 1 => (
                server.apply(&wanted(&create_only[0])).err(),
                real.apply("a", FIELD_MANAGER, &wanted(&create_only[1])),
            ),
            2 | 3 => (
                server.apply(&wanted(&seen[0])).err(),
                real.apply("a", FIELD_MANAGER, &wanted(&seen[1])),
            ),
            4 => (
                server.delete("a", &seen[0]).err(),
                real.delete("a", &json!({"preconditions": seen[1]})),
            ),
            5 => (server.edit("a", 8).err(), real.merge("a", &json!({"data": {"value": "8"}}))),
            _ => (server.replace("a").err(), real.replace("a", &manifest("a", 9))),
        };
        assert_eq!(
            simulated,
            call.send(&client).await.err().and_then(|error| error.code()),
            "round {round}, request {request}"
        );
        codes.insert(simulated);

        let stored: Option<Value> =
            real.get("a").send_opt(&client).await.unwrap().map(|reply| reply.json().unwrap());
        let objects = [server.objects.get("a").map(|object| &**object), stored.as_ref()];
        assert_eq!(essence(objects[0]), essence(objects[1]), "round {round}, request {request}");
        let identity = |object: &Value| json!({"uid": object.at("metadata.uid"), "resourceVersion": object.at("metadata.resourceVersion")});
        states.extend(
            objects[0]
                .zip(objects[1])
                .map(|(simulated, real)| [identity(simulated), identity(real)]),
        );
    }
    assert_eq!(Vec::from_iter(codes), [None, Some(404), Some(409)]);
}

/// The simulated server does at once what the real one's controllers take a moment for.
#[tokio::test]
async fn the_simulated_server_destroys_what_the_real_one_does() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.admin("test").unwrap().client().await.unwrap();
    let collection = |name: &str| {
        let object = manifest(name, 0);
        let kind = serde_json::from_value::<kube::core::TypeMeta>(object.clone()).unwrap();
        let resource = kube::core::ApiResource::from_gvk(&kind.try_into().unwrap());
        Collection::new(&resource, object.at("metadata.namespace").as_str())
    };
    let essence = |object: Option<&Value>| {
        object.map(|object| json!([object.at("spec.storageClassName"), object.at("spec.x")]))
    };
    let mut server = Server::default();
    let requests = [
        (INNER, Some(0)),
        (WIDGET, Some(1)),
        (SPACE, Some(0)),
        (INNER, Some(0)),
        (CLAIM, Some(0)),
        (CLAIM, Some(1)),
        (CRD, Some(0)),
        (WIDGET, Some(1)),
        (CRD, Some(1)),
        (WIDGET, Some(1)),
        (CRD, Some(0)),
        (CRD, None),
        (SPACE, None),
    ];
    for (name, value) in requests {
        let (simulated, call) = match value.map(|value| manifest(name, value)) {
            None => {
                (server.delete(name, &Value::Null).err(), collection(name).delete(name, &json!({})))
            }
            Some(mut object) => {
                let simulated = server.apply(&object).err();
                if object["kind"] == "PersistentVolumeClaim" {
                    object["spec"]["accessModes"] = json!(["ReadWriteOnce"]);
                    object["spec"]["resources"] = json!({"requests": {"storage": "1Gi"}});
                }
                (simulated, collection(name).apply(name, FIELD_MANAGER, &object))
            }
        };
        let agree = async {
            while call.clone().send(&client).await.err().and_then(|error| error.code()) != simulated
            {
            }
            for name in [CLAIM, SPACE, INNER, CRD, WIDGET] {
                let expected = essence(server.objects.get(name).map(|object| &**object));
                loop {
                    let real = collection(name).get(name).send_opt(&client).await.unwrap();
                    if essence(real.map(|reply| reply.json().unwrap()).as_ref()) == expected {
                        break;
                    }
                }
            }
        };
        let agreed = tokio::time::timeout(std::time::Duration::from_secs(90), agree).await;
        assert!(agreed.is_ok(), "they differ after {name} {value:?}, which gave {simulated:?}");
    }
}
