//! No runner program is run here. What is expected of each was read in its source.

use super::{merge::merge, secret::config, *};

fn pool(forge: &str, more: Value) -> RunnerPool {
    let forge = json!({"type": forge, "url": "https://git.example.org", "tokenSecretRef": {"name": "a", "key": "b"}});
    let mut spec = json!({"forge": forge, "labels": ["linux"]});
    merge(&mut spec, more);
    serde_json::from_value(json!({"metadata": {"name": "p"}, "spec": spec})).unwrap()
}

fn spec(pool: &RunnerPool) -> Value {
    pod(pool, "p-a", 1, "u", None)["spec"].take()
}

fn images(pool: &RunnerPool) -> Vec<String> {
    let spec = spec(pool);
    let all = ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array());
    all.flatten()
        .map(|container| container["image"].as_str().unwrap().replace("docker.io/", ""))
        .collect()
}

#[test]
fn jobs_run_where_there_is_node_and_the_images_are_maintained_ones() {
    let own =
        json!({"podTemplate": {"spec": {"containers": [{"name": "runner", "image": "own"}]}}});
    let mut own_with_install = own.clone();
    own_with_install["podTemplate"]["spec"]["initContainers"] = json!([{"name": "install"}]);
    let (gitea, node, docker) =
        ("gitea/runner:3.3.0", "library/node:22-bookworm", "library/docker:29-dind");
    for (forge, more, expected) in [
        ("Gitea", json!({}), &[gitea, node][..]),
        ("Forgejo", json!({}), &["data.forgejo.org/forgejo/runner:12", node]),
        ("Gitea", json!({"dockerInDocker": true}), &[docker, gitea]),
        ("Gitea", json!({"dockerInDocker": true, "labels": ["a:host"]}), &[docker, gitea, node]),
        ("Gitea", own, &["own"]),
        ("Gitea", own_with_install, &[gitea, "own"]),
    ] {
        assert_eq!(images(&pool(forge, more)), expected);
    }
}

#[test]
fn docker_takes_an_mtu_and_mirrors_and_forgejos_jobs_get_its_socket() {
    let docker = json!({"mtu": 1200, "registryMirrors": ["https://mirror.example.org"]});
    let pool = pool("Forgejo", json!({"dockerInDocker": true, "docker": docker}));
    let expected = [
        "--mtu=1200",
        "--default-network-opt=bridge=com.docker.network.driver.mtu=1200",
        "--registry-mirror=https://mirror.example.org",
    ];
    assert_eq!(spec(&pool)["initContainers"][0]["args"].as_array().unwrap()[3..], expected);
    assert_eq!(config(&pool)["container"]["docker_host"], "automount");
}

#[test]
fn a_pools_configuration_goes_over_ours_and_job_containers_and_docker_still_get_the_ca() {
    let own = json!({"cache": {"enabled": true}, "runner": {"timeout": "1h", "capacity": 9}, "container": {"options": "--shm-size 1g", "valid_volumes": ["/cache"]}});
    let forge = json!({"caSecretRef": {"name": "ca", "key": "pem"}});
    let pool = pool("Gitea", json!({"dockerInDocker": true, "runnerConfig": own, "forge": forge}));
    let config = config(&pool);
    assert_eq!(
        json!([
            config["cache"]["enabled"],
            config["runner"]["timeout"],
            config["runner"]["capacity"]
        ]),
        json!([true, "1h", 1])
    );
    assert_eq!(config["container"]["valid_volumes"], json!(["/cache", "/opt/trimtab/ca.crt"]));
    let options = config["container"]["options"].as_str().unwrap();
    assert!(options.starts_with("--volume /opt/trimtab/ca.crt:/opt/trimtab/ca.crt:ro --env GIT_SSL_CAINFO=/opt/trimtab/ca.crt"));
    assert!(options.ends_with(" --shm-size 1g"));
    let docker = &spec(&pool)["initContainers"][0];
    let mounts = Vec::from_iter(
        docker["volumeMounts"].as_array().unwrap().iter().map(|mount| &mount["mountPath"]),
    );
    assert_eq!(mounts[2..], ["/opt/trimtab", "/etc/forge-ca/ca.crt"]);
    assert_eq!(docker["env"][1]["value"], "/etc/ssl/certs:/etc/forge-ca");
}

#[test]
fn the_grace_period_and_the_shutdown_time_out_agree() {
    for (more, grace, timeout) in [
        (json!({}), 10830, "10800s"),
        (json!({"runnerConfig": {"runner": {"shutdown_timeout": "1h30m"}}}), 5430, "1h30m"),
        (json!({"podTemplate": {"spec": {"terminationGracePeriodSeconds": 90}}}), 90, "60s"),
    ] {
        let pool = pool("Gitea", more);
        assert_eq!(spec(&pool)["terminationGracePeriodSeconds"], grace);
        assert_eq!(config(&pool)["runner"]["shutdown_timeout"], timeout);
    }
}

#[test]
fn a_pool_with_no_new_field_keeps_the_hash_that_its_pods_carry() {
    let stored = hex::encode(&Sha256::digest(r#"[["linux"],false,null]"#)[..8]);
    assert_eq!(template_hash(&pool("Gitea", json!({}))), stored);
    assert_ne!(template_hash(&pool("Gitea", json!({"runnerConfig": {"log": {}}}))), stored);
}

#[test]
fn a_crash_is_told_from_a_job_that_was_not_to_be_had_and_no_token_is_quoted() {
    let token = "0123456789abcdef".repeat(3);
    for (log, is_busy, has_crashed, problem) in [
        (
            format!("starting\nError: bad token {token}\n"),
            false,
            true,
            "runner exited with code 1: Error: bad token ***",
        ),
        (
            "Error: no task received".to_owned(),
            false,
            false,
            "runner exited with code 1: Error: no task received",
        ),
        (String::new(), false, false, "runner exited with code 1"),
        ("a job's password".to_owned(), true, true, "runner exited with code 1"),
    ] {
        let state = json!({"terminated": {"exitCode": 1, "reason": "Error", "message": log}});
        let mut pod = if is_busy { protection() } else { json!({"metadata": {}}) };
        pod["status"] = json!({"containerStatuses": [{"name": "runner", "state": state}]});
        let pod = Pod::read(&serde_json::from_value(pod).unwrap());
        assert_eq!((pod.has_crashed, pod.problem.as_deref()), (has_crashed, Some(problem)));
    }
}

#[test]
fn each_container_has_requests_and_none_is_above_a_limit_of_the_template() {
    let requests = |more: Value, list: &str| {
        spec(&pool("Gitea", more))[list][0]["resources"]["requests"].take()
    };
    let (small, large) =
        (json!({"cpu": "250m", "memory": "256Mi"}), json!({"cpu": "500m", "memory": "1Gi"}));
    let docker = json!({"dockerInDocker": true});
    assert_eq!(
        [requests(json!({}), "initContainers"), requests(json!({}), "containers")],
        [small.clone(), large.clone()]
    );
    assert_eq!(
        [requests(docker.clone(), "initContainers"), requests(docker, "containers")],
        [large, small]
    );
    let limited = json!([{"name": "runner", "resources": {"limits": {"memory": "512Mi"}}}]);
    assert_eq!(
        requests(json!({"podTemplate": {"spec": {"containers": limited}}}), "containers"),
        json!({"cpu": "500m", "memory": "256Mi"})
    );
}
