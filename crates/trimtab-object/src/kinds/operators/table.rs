//! One row for each kind, by group, under the place where its operator defines the API.

use self::Rule::*;

/// A group and its kinds, in either of which a leading `*` stands for anything, and their rules. The
/// first rule that holds or excuses an object decides. With none, the status says nothing of health.
pub(super) type Row = (&'static str, &'static [&'static str], &'static [Rule]);

/// In a path, `*` stands for every item of a list. An empty value stands for an absent field.
pub(super) enum Rule {
    /// A row without this replaces the conventions.
    Conventions,
    /// The kind's `observedGeneration` means something else, and is not checked.
    AnyGeneration,
    /// This condition is `True`.
    Has(&'static str),
    /// Some item of this list has this condition `True`.
    SomeHas(&'static str, &'static str),
    /// This condition does not have this status.
    Lacks(&'static str, &'static str),
    In(&'static str, &'static [&'static str]),
    NotIn(&'static str, &'static [&'static str]),
    /// The first count is at least the second.
    Reaches(&'static str, &'static str),
    Empty(&'static str),
    /// With one of these values the object is off on purpose, or waits for a person.
    OffIf(&'static str, &'static [&'static str]),
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // Crossplane providers: crossplane-contrib/provider-kubernetes, apis/v1alpha1/types.go
    // The shared status only counts users, and an unused one has none.
    ("*.crossplane.io", &["ProviderConfig"], &[]),
    // Istio: istio/istio.io, content/en/docs/reference/config/config-status/index.md
    // Status is off by default.
    ("*.istio.io", &[
        "AuthorizationPolicy", "DestinationRule", "EnvoyFilter", "Gateway", "PeerAuthentication",
        "ProxyConfig", "RequestAuthentication", "ServiceEntry", "Sidecar", "Telemetry",
        "VirtualService", "WasmPlugin", "WorkloadEntry", "WorkloadGroup",
    ], &[]),
    // AWS ACK: aws-controllers-k8s/runtime, apis/core/v1alpha1/conditions.go
    // No conventions: `status.state` and `status.status` hold each AWS service's own words.
    ("*.services.k8s.aws", &["*"], &[
        Lacks("ACK.Terminal", "True"), Lacks("ACK.Recoverable", "True"), Has("ACK.ResourceSynced"),
    ]),
    // Crossplane providers: as for *.crossplane.io
    ("*.upbound.io", &["ProviderConfig"], &[]),
    // Zalando postgres-operator: zalando/postgres-operator, pkg/apis/acid.zalan.do/v1/const.go
    ("acid.zalan.do", &["postgresql"], &[NotIn("status.PostgresClusterStatus", &[
        "Creating", "Updating", "CreateFailed", "UpdateFailed", "SyncFailed", "Invalid",
    ])]),
    // cert-manager: cert-manager/cert-manager, pkg/apis/acme/v1/types_order.go
    // `ready` comes before `valid`.
    ("acme.cert-manager.io", &["Challenge", "Order"], &[In("status.state", &["valid"])]),
    // Agones: googleforgames/agones, pkg/apis/agones/v1/fleet.go and gameserver.go
    // Allocated and reserved servers are not in readyReplicas.
    ("agones.dev", &["Fleet"], &[Reaches("status.replicas", "spec.replicas")]),
    ("agones.dev", &["GameServer"], &[NotIn("status.state", &[
        "PortAllocation", "Creating", "Starting", "Scheduled", "RequestReady", "Error", "Unhealthy",
    ])]),
    // OpenKruise: openkruise/kruise, apis/apps/v1alpha1/cloneset_types.go
    // Old pods count as ready. The expected count allows for a partition.
    ("apps.kruise.io", &["CloneSet"], &[
        OffIf("spec.updateStrategy.paused", &["true"]),
        Conventions,
        Lacks("FailedScale", "True"),
        Lacks("FailedUpdate", "True"),
        Reaches("status.updatedReadyReplicas", "status.expectedUpdatedReplicas"),
    ]),
    // OpenShift: openshift/api, apps/v1/types.go
    // It stays Available during a rollout, and after one that failed.
    ("apps.openshift.io", &["DeploymentConfig"], &[
        OffIf("spec.replicas", &["0"]),
        Conventions,
        Lacks("Progressing", "False"),
        NotIn("status.conditions.*.reason", &["ReplicationControllerUpdated"]),
    ]),
    // Argo CD's API: argoproj/argo-cd, pkg/apis/application/v1alpha1
    // Its conditions have no status: to be there is to be true.
    ("argoproj.io", &["Application"], &[
        NotIn("status.conditions.*.type", &["InvalidSpecError", "ComparisonError", "SyncError", "UnknownError"]),
        Conventions,
    ]),
    // Argo Rollouts: argoproj/argo-rollouts, utils/rollout/rolloututil.go
    // The controller sums everything up in the phase.
    ("argoproj.io", &["Rollout"], &[
        OffIf("status.phase", &["Paused"]), NotIn("status.phase", &["Progressing", "Degraded"]),
    ]),
    // VPA: kubernetes/autoscaler, vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1/types.go
    ("autoscaling.k8s.io", &["VerticalPodAutoscaler"], &[Lacks("ConfigUnsupported", "True")]),
    // Camel K: apache/camel-k, pkg/apis/camel/v1/integration_types.go
    ("camel.apache.org", &["Integration"], &[
        Conventions, NotIn("status.phase", &["Waiting For Platform", "Initialization", "Building Kit"]),
    ]),
    // CDI: kubevirt/containerized-data-importer,
    // staging/src/kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1/types.go
    // These phases wait for a consumer or an upload.
    ("cdi.kubevirt.io", &["DataVolume"], &[
        OffIf("status.phase", &["WaitForFirstConsumer", "PendingPopulation", "UploadReady"]), Conventions,
    ]),
    // Rook: rook/rook, pkg/operator/ceph/cluster/cephstatus.go and pkg/operator/ceph/controller/conditions.go
    // Ready only says that Ceph answered.
    ("ceph.rook.io", &["CephCluster"], &[
        Conventions, NotIn("status.phase", &["Connecting"]), NotIn("status.ceph.health", &["HEALTH_ERR"]),
    ]),
    // Altinity ClickHouse: Altinity/clickhouse-operator, pkg/apis/clickhouse.altinity.com/v1/type_status.go
    ("clickhouse.altinity.com", &["ClickHouseInstallation"], &[Conventions, NotIn("status.status", &["Aborted"])]),
    // Cluster API: kubernetes-sigs/cluster-api, api/core/v1beta2/condition_consts.go
    ("cluster.x-k8s.io", &["Cluster", "MachineDeployment"], &[Conventions, Lacks("RollingOut", "True")]),
    // Gatekeeper: open-policy-agent/gatekeeper, apis/status/v1beta1/constraintpodstatus_types.go
    ("constraints.gatekeeper.sh", &["*"], &[Empty("status.byPod.*.errors")]),
    // Cluster API: as for cluster.x-k8s.io
    ("controlplane.cluster.x-k8s.io", &["KubeadmControlPlane"], &[Conventions, Lacks("RollingOut", "True")]),
    // Gardener: gardener/gardener, pkg/apis/core/v1beta1/types_common.go
    ("core.gardener.cloud", &["Shoot"], &[
        NotIn("status.lastOperation.state", &["Pending", "Processing", "Error", "Failed", "Aborted"]),
        OffIf("status.hibernated", &["true"]),
        Conventions,
    ]),
    // ECK: elastic/cloud-on-k8s, pkg/apis/elasticsearch/v1/status.go
    // Yellow passes: replicas are unassigned, as on any single node.
    ("elasticsearch.k8s.elastic.co", &["Elasticsearch"], &[
        Conventions,
        NotIn("status.phase", &["ApplyingChanges", "MigratingData", "Stalled"]),
        NotIn("status.health", &["unknown"]),
    ]),
    // Flagger: fluxcd/flagger, pkg/apis/flagger/v1beta1/status.go
    ("flagger.app", &["Canary"], &[
        OffIf("status.phase", &["Waiting", "WaitingPromotion"]),
        NotIn("status.phase", &["Initializing", "Progressing", "Promoting", "Finalising", "Failed", "Terminating"]),
    ]),
    // Flink: apache/flink-kubernetes-operator, flink-kubernetes-operator-api/src/main/java/org/apache/
    // flink/kubernetes/operator/api/lifecycle/ResourceLifecycleState.java and status/CommonStatus.java
    // DEPLOYED comes before STABLE. ROLLED_BACK runs an earlier spec.
    ("flink.apache.org", &["FlinkDeployment", "FlinkSessionJob"], &[
        OffIf("status.lifecycleState", &["SUSPENDED"]),
        NotIn("status.lifecycleState", &["CREATED", "UPGRADING", "DEPLOYED", "ROLLING_BACK", "ROLLED_BACK", "FAILED"]),
    ]),
    // Grafana operator: grafana/grafana-operator, api/v1beta1/grafana_types.go and controllers/controller_shared.go
    // NoMatchingInstance passes: a dashboard may be shipped where no Grafana wants it.
    ("grafana.integreatly.org", &["*"], &[
        Conventions,
        NotIn("status.stageStatus", &["failed", "in progress"]),
        Lacks("NoMatchingFolder", "True"),
        NotIn("status.conditions.*.reason", &["ApplyFailed"]),
    ]),
    // Keycloak: keycloak/keycloak, docs/guides/operator/realm-import.adoc
    ("k8s.keycloak.org", &["KeycloakRealmImport"], &[Lacks("HasErrors", "True"), Lacks("Done", "False")]),
    // mariadb-operator: mariadb-operator/mariadb-operator, pkg/condition/complete.go
    // A failed job has Complete=True.
    ("k8s.mariadb.com", &["Backup", "Restore", "SqlJob"], &[NotIn("status.conditions.*.message", &["Failed"])]),
    // Strimzi: strimzi/strimzi-kafka-operator, api/src/main/java/io/strimzi/api/kafka/model/connector/
    // KafkaConnectorStatus.java, which embeds apache/kafka's ConnectorStateInfo.java
    ("kafka.strimzi.io", &["KafkaConnector"], &[
        Conventions,
        NotIn("status.connectorStatus.connector.state", &["FAILED"]),
        NotIn("status.connectorStatus.tasks.*.state", &["FAILED"]),
    ]),
    // KEDA: kedacore/keda, apis/keda/v1alpha1/triggerauthentication_types.go
    // The status only lists users.
    ("keda.sh", &["ClusterTriggerAuthentication", "TriggerAuthentication"], &[]),
    // KubeVirt: kubevirt/kubevirt, the core v1 types.go
    // Its observedGeneration is the one at which the machine started.
    ("kubevirt.io", &["VirtualMachine"], &[
        AnyGeneration,
        OffIf("status.printableStatus", &["Stopped", "Paused"]),
        NotIn("status.printableStatus", &[
            "Provisioning", "Starting", "WaitingForVolumeBinding", "CrashLoopBackOff", "DataVolumeError",
            "ErrImagePull", "ImagePullBackOff", "ErrorPvcNotFound", "ErrorUnschedulable", "Unknown",
        ]),
        Lacks("Failure", "True"),
        Lacks("Ready", "False"),
    ]),
    // Longhorn: longhorn/longhorn-manager, k8s/pkg/apis/longhorn/v1beta2/volume.go
    ("longhorn.io", &["Volume"], &[Conventions, NotIn("status.robustness", &["faulted"])]),
    // OpenShift: openshift/api, machineconfiguration/v1/types.go
    ("machineconfiguration.openshift.io", &["MachineConfigPool"], &[
        OffIf("spec.paused", &["true"]), Conventions, Lacks("Updating", "True"),
    ]),
    // MetalLB: metallb/metallb, api/v1beta1/{bgp,l2}advertisement_types.go and api/v1beta2/bgppeer_types.go
    ("metallb.io", &["BGPAdvertisement", "BGPPeer", "L2Advertisement"], &[]),
    // MinIO: minio/operator, pkg/controller/main-controller.go
    // Every other listed state is a step or an error.
    ("minio.min.io", &["Tenant"], &[Conventions, In("status.currentState", &["Initialized"])]),
    // prometheus-operator: prometheus-operator/prometheus-operator,
    // Documentation/proposals/202501-configuration-object-status-subresource.md
    // Their status is behind a feature gate that is off by default.
    ("monitoring.coreos.com", &[
        "AlertmanagerConfig", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig", "ServiceMonitor",
    ], &[]),
    // GKE managed certificates: GoogleCloudPlatform/gke-managed-certs, pkg/config/config.go
    // Provisioning passes: it waits for DNS, which a person often sets after the rollout.
    ("networking.gke.io", &["ManagedCertificate"], &[NotIn("status.certificateStatus", &[
        "ProvisioningFailed", "ProvisioningFailedPermanently", "RenewalFailed",
    ])]),
    // OpenTelemetry: open-telemetry/opentelemetry-operator, apis/v1alpha1/instrumentation_types.go and
    // internal/status/collector/collector.go
    ("opentelemetry.io", &["Instrumentation"], &[]),
    // The only sign is the text "ready/total". This catches small collectors with no ready pod.
    ("opentelemetry.io", &["OpenTelemetryCollector"], &[
        Conventions, NotIn("status.scale.statusReplicas", &["0/1", "0/2", "0/3"]),
    ]),
    // VictoriaMetrics: VictoriaMetrics/operator, api/operator/v1beta1/vmextra_types.go
    ("operator.victoriametrics.com", &["*"], &[
        OffIf("status.updateStatus", &["paused"]), NotIn("status.updateStatus", &["expanding", "failed"]),
    ]),
    // OLM: operator-framework/api, pkg/operators/v1alpha1
    // The states of a catalog are those of a gRPC connection.
    ("operators.coreos.com", &["CatalogSource"], &[
        NotIn("status.connectionState.lastObservedState", &["CONNECTING", "TRANSIENT_FAILURE"]),
    ]),
    ("operators.coreos.com", &["ClusterServiceVersion"], &[
        Conventions, NotIn("status.phase", &["InstallReady", "Unknown"]),
    ]),
    ("operators.coreos.com", &["InstallPlan"], &[
        OffIf("status.phase", &["RequiresApproval"]), Conventions, NotIn("status.phase", &["Planning"]),
    ]),
    // With manual approval, a pending plan waits for a person.
    ("operators.coreos.com", &["Subscription"], &[
        Conventions,
        OffIf("spec.installPlanApproval", &["Manual"]),
        Lacks("InstallPlanPending", "True"),
        NotIn("status.installedCSV", &[""]),
    ]),
    // Kyverno: kyverno/kyverno, api/policies.kyverno.io
    ("policies.kyverno.io", &["*"], &[Conventions, NotIn("status.conditionStatus.ready", &["false"])]),
    // Open Cluster Management: open-cluster-management-io/governance-policy-propagator, api/v1/policy_types.go
    // A policy that only informs is at work when it finds a violation.
    ("policy.open-cluster-management.io", &["Policy"], &[
        OffIf("spec.disabled", &["true"]),
        OffIf("spec.remediationAction", &["", "Inform", "inform"]),
        NotIn("status.compliant", &["NonCompliant", "Pending"]),
    ]),
    // Crunchy PGO: CrunchyData/postgres-operator,
    // pkg/apis/postgres-operator.crunchydata.com/v1beta1/postgrescluster_types.go
    // No condition sums it up. Each instance set needs one ready pod.
    ("postgres-operator.crunchydata.com", &["PostgresCluster"], &[
        OffIf("spec.shutdown", &["true"]), Conventions, NotIn("status.instances.*.readyReplicas", &["", "0"]),
    ]),
    // CloudNativePG: cloudnative-pg/cloudnative-pg, api/v1/{backup,cluster,database}_types.go and
    // pkg/resources/status/transactions.go
    ("postgresql.cnpg.io", &["Backup"], &[NotIn("status.phase", &["failed", "walArchivingFailing"])]),
    // Ready is False in every phase but the healthy one, even in these waits that were asked for.
    ("postgresql.cnpg.io", &["Cluster"], &[
        OffIf("status.phase", &["Waiting for user action", "Cluster upgrade delayed"]), Conventions,
    ]),
    ("postgresql.cnpg.io", &["Database"], &[NotIn("status.applied", &["false"]), Conventions]),
    // RabbitMQ: rabbitmq/cluster-operator, api/v1beta1/rabbitmqcluster_status.go, internal/status/status.go
    // and controllers/reconcile_scale_zero.go
    // ReconcileSuccess does not speak for the pods.
    ("rabbitmq.com", &["RabbitmqCluster"], &[
        OffIf("spec.replicas", &["0"]), Conventions, Has("AllReplicasReady"), Has("ClusterAvailable"),
    ]),
    // KubeRay: ray-project/kuberay, ray-operator/apis/ray/v1/{raycluster,rayjob}_types.go
    ("ray.io", &["RayCluster"], &[
        OffIf("status.state", &["suspended"]),
        NotIn("status.state", &["failed"]),
        Lacks("ReplicaFailure", "True"),
        Lacks("HeadPodReady", "False"),
        Lacks("RayClusterProvisioned", "False"),
    ]),
    ("ray.io", &["RayJob"], &[
        OffIf("status.jobDeploymentStatus", &["Suspending", "Suspended", "Waiting"]),
        NotIn("status.jobDeploymentStatus", &["Initializing", "Retrying", "Failed"]),
        NotIn("status.jobStatus", &["FAILED"]),
    ]),
    // Opstree Redis: OT-CONTAINER-KIT/redis-operator, api/v1beta2/redis_types.go and api/status/redis-cluster_status.go
    ("redis.redis.opstreelabs.in", &["Redis"], &[]),
    ("redis.redis.opstreelabs.in", &["RedisCluster"], &[Conventions, NotIn("status.state", &["Bootstrap"])]),
    // OpenShift: openshift/api, route/v1/types.go
    ("route.openshift.io", &["Route"], &[SomeHas("status.ingress", "Admitted")]),
    // Vault Secrets Operator: hashicorp/vault-secrets-operator, api/v1beta1/{vaultauth,vaultconnection}_types.go
    ("secrets.hashicorp.com", &["VaultAuth", "VaultConnection"], &[Conventions, NotIn("status.valid", &["false"])]),
    // KServe: kserve/kserve, pkg/apis/serving/v1beta1/inference_service_status.go
    // The last model may still serve while the new one fails to load.
    ("serving.kserve.io", &["InferenceService"], &[
        Conventions, NotIn("status.modelStatus.transitionStatus", &["BlockedByFailedLoad", "InvalidSpec"]),
    ]),
    // Flux: fluxcd/source-controller, api/v1/helmrepository_types.go and docs/spec/v1/helmrepositories.md
    // An OCI repository only holds data, and never reports.
    ("source.toolkit.fluxcd.io", &["HelmRepository"], &[
        OffIf("spec.type", &["oci"]), Conventions,
    ]),
    // Spark operator: kubeflow/spark-operator, api/v1beta2/{scheduledsparkapplication,sparkapplication}_types.go
    ("sparkoperator.k8s.io", &["ScheduledSparkApplication"], &[NotIn("status.scheduleState", &["FailedValidation"])]),
    ("sparkoperator.k8s.io", &["SparkApplication"], &[NotIn("status.applicationState.state", &[
        "SUBMITTED", "PENDING_RERUN", "INVALIDATING", "FAILING", "FAILED", "SUBMISSION_FAILED", "UNKNOWN",
    ])]),
    // Tekton: tektoncd/pipeline, pkg/apis/pipeline/v1/pipelinerun_types.go
    ("tekton.dev", &["PipelineRun"], &[OffIf("spec.status", &["PipelineRunPending"]), Conventions]),
    // Gatekeeper: open-policy-agent/frameworks, constraint/pkg/apis/templates/v1/constrainttemplate_types.go
    ("templates.gatekeeper.sh", &["ConstraintTemplate"], &[
        Empty("status.byPod.*.errors"), In("status.created", &["true"]),
    ]),
    // Velero: vmware-tanzu/velero, pkg/apis/velero/v1/{backup,restore}_types.go
    // A running backup passes. A restore is waited for, since what follows needs its data.
    ("velero.io", &["Backup"], &[NotIn("status.phase", &[
        "Failed", "FailedValidation", "PartiallyFailed", "FinalizingPartiallyFailed",
        "WaitingForPluginOperationsPartiallyFailed",
    ])]),
    ("velero.io", &["Restore"], &[Conventions, NotIn("status.phase", &["New", "WaitingForPluginOperations"])]),
];
