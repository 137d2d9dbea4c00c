# Generated from the code by `TRIMTAB_UPDATE=1 cargo test`.
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: trimtab-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - trimtab.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - clusterobjectdeployments
      - clusterobjectsets
      - clusterobjectsets/status
  validations:
  - expression: >-
      authorizer.group('trimtab.dev').resource('clusterobjectdeployments').name(variables.group).check('update').allowed()
    messageExpression: "'this takes the right to update the ClusterObjectDeployment ' + variables.group"
    reason: Forbidden
  - expression: "variables.account == null || variables.old != null && object.metadata.?annotations[?'trimtab.dev/source'] == oldObject.metadata.?annotations[?'trimtab.dev/source'] && (request.kind.kind.endsWith('ObjectSet') ? variables.content.?progressionProbes == variables.old.?progressionProbes : variables.content == variables.old) || authorizer.group('').resource('serviceaccounts').namespace(variables.account.namespace).name(variables.account.name).check('impersonate').allowed()"
    message: name only a serviceAccount that you may impersonate
    reason: Forbidden
  variables:
  - expression: "object == null ? null : request.kind.kind.endsWith('ObjectSet') ? object.spec : object.spec.template.spec"
    name: content
  - expression: "oldObject == null ? null : request.kind.kind.endsWith('ObjectSet') ? oldObject.spec : oldObject.spec.template.spec"
    name: old
  - expression: "variables.content != null && has(variables.content.serviceAccount) ? dyn(variables.content.serviceAccount) : null"
    name: account
  - expression: "object == null ? oldObject : object"
    name: record
  - expression: "request.kind.kind == 'ClusterObjectSet' && has(variables.record.spec.group) && dyn(variables.record.spec.group) != null ? variables.record.spec.group : variables.record.metadata.name"
    name: group
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
spec:
  policyName: trimtab
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-namespaced
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - trimtab.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - objectdeployments
      - objectsets
  validations:
  - expression: >-
      variables.account == null ||
      variables.account.?namespace.orValue(request.namespace) == request.namespace
    message: name only a serviceAccount in this namespace
    reason: Forbidden
  - expression: "variables.account == null || variables.old != null && object.metadata.?annotations[?'trimtab.dev/source'] == oldObject.metadata.?annotations[?'trimtab.dev/source'] && (request.kind.kind.endsWith('ObjectSet') ? variables.content.?progressionProbes == variables.old.?progressionProbes : variables.content == variables.old) || authorizer.group('').resource('serviceaccounts').namespace(request.namespace).name(variables.account.name).check('impersonate').allowed()"
    message: name only a serviceAccount that you may impersonate
    reason: Forbidden
  - expression: >-
      variables.author == '' || oldObject != null && variables.author ==
      oldObject.metadata.?annotations[?'trimtab.dev/author'].orValue('') ||
      variables.author.split('\n', 2)[?1].orValue('') == ([request.userInfo.username] +
      request.userInfo.?groups.orValue([])).join('\n')
    message: name only yourself in trimtab.dev/author
    reason: Forbidden
  variables:
  - expression: "object == null ? null : request.kind.kind.endsWith('ObjectSet') ? object.spec : object.spec.template.spec"
    name: content
  - expression: "oldObject == null ? null : request.kind.kind.endsWith('ObjectSet') ? oldObject.spec : oldObject.spec.template.spec"
    name: old
  - expression: "variables.content != null && has(variables.content.serviceAccount) ? dyn(variables.content.serviceAccount) : null"
    name: account
  - expression: object.metadata.?annotations[?'trimtab.dev/author'].orValue('')
    name: author
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-namespaced
spec:
  policyName: trimtab-namespaced
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-syncs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - trimtab.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - clusterstacksyncs
      - stacksyncs
  validations:
  - expression: >-
      variables.isUnchanged || variables.isClusterWide || variables.account == null
      || variables.account.?namespace.orValue(variables.home) == variables.home
    message: name only a serviceAccount in this namespace
    reason: Forbidden
  - expression: >-
      variables.isUnchanged || variables.account == null ||
      authorizer.group('').resource('serviceaccounts').namespace(variables.account.?namespace.orValue(variables.home)).name(variables.account.name).check('impersonate').allowed()
    message: name only a serviceAccount that you may impersonate
    reason: Forbidden
  - expression: >-
      variables.isUnchanged || variables.account != null ||
      authorizer.group('').resource('serviceaccounts').namespace(variables.home).name('trimtab').check('impersonate').allowed()
    message: >-
      a sync with no serviceAccount acts as the controller, so this takes the right
      to impersonate the controller's account
    reason: Forbidden
  - expression: >-
      variables.isUnchanged ||
      authorizer.group('').resource('secrets').namespace(variables.home).check('get').allowed()
    message: >-
      this takes the right to read the Secrets of the sync's namespace, which for a
      ClusterStackSync is trimtab-system
    reason: Forbidden
  - expression: >-
      variables.isUnchanged || !variables.isClusterWide ||
      authorizer.group('trimtab.dev').resource('clusterobjectdeployments').check('update').allowed()
    message: this takes the right to update every ClusterObjectDeployment
    reason: Forbidden
  variables:
  - expression: >-
      oldObject != null && dyn(object.spec).all(key, key == 'approvedPlan' || key in
      dyn(oldObject.spec) && dyn(object.spec)[key] == dyn(oldObject.spec)[key]) &&
      dyn(oldObject.spec).all(key, key == 'approvedPlan' || key in dyn(object.spec) &&
      dyn(oldObject.spec)[key] == dyn(object.spec)[key])
    name: isUnchanged
  - expression: request.kind.kind == 'ClusterStackSync'
    name: isClusterWide
  - expression: "variables.isClusterWide ? 'trimtab-system' : request.namespace"
    name: home
  - expression: "has(object.spec.serviceAccount) ? dyn(object.spec.serviceAccount) : null"
    name: account
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-syncs
spec:
  policyName: trimtab-syncs
  validationActions:
  - Deny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-user
rules:
- apiGroups:
  - trimtab.dev
  resources:
  - clusterobjectdeployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trimtab.dev
  resources:
  - clusterstacksyncs
  verbs:
  - get
- apiGroups:
  - trimtab.dev
  resources:
  - clusterobjectsets
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - clusterobjectdeployments.trimtab.dev
  - clusterobjectsets.trimtab.dev
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - trimtab-system
  resources:
  - namespaces
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-user
  namespace: trimtab-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: trimtab
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: trimtab-view
rules:
- apiGroups:
  - trimtab.dev
  resources:
  - objectdeployments
  - objectdeployments/status
  - objectsets
  - objectsets/status
  - stacksyncs
  - stacksyncs/status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - trimtab-rollouts
  - trimtab-syncs
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: trimtab
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: trimtab-edit
rules:
- apiGroups:
  - trimtab.dev
  resources:
  - objectdeployments
  - objectdeployments/status
  - objectsets
  - objectsets/status
  - stacksyncs
  - stacksyncs/status
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-lease-reader
  namespace: trimtab-system
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - trimtab-rollouts
  - trimtab-syncs
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab-lease-reader
  namespace: trimtab-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trimtab-lease-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
rules:
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - "*"
  resources:
  - "*"
  verbs:
  - "*"
- nonResourceURLs:
  - "*"
  verbs:
  - "*"
- apiGroups:
  - trimtab.dev
  resources:
  - runnerpools
  - runnerpools/status
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trimtab
subjects:
- kind: ServiceAccount
  name: trimtab
  namespace: trimtab-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trimtab
subjects:
- kind: ServiceAccount
  name: trimtab
  namespace: trimtab-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
spec:
  ports:
  - name: metrics
    port: 8080
  - name: webhooks
    port: 8082
  - name: sync-webhooks
    port: 8083
  selector:
    app.kubernetes.io/name: trimtab
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trimtab
    spec:
      containers:
      - args:
        - run
        - --controllers=rollouts,runners,syncs
        - --webhook-bind-address=:8082
        - --sync-webhook-bind-address=:8083
        image: trimtab
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
        name: trimtab
        ports:
        - containerPort: 8080
          name: metrics
        - containerPort: 8081
          name: probes
        - containerPort: 8082
          name: webhooks
        - containerPort: 8083
          name: sync-webhooks
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - mountPath: /tmp
          name: tmp
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: trimtab
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: trimtab
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - emptyDir: {}
        name: tmp
