apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: canary
data: {text: "é \"quoted\"\n", empty: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: password, creationTimestamp: null}
stringData: {key: hunter2}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
imagePullSecrets: []
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,post-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: migrate}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {trimtab.dev/wave: "1"}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: web
      containers:
      - name: main
        image: web
        env: [{name: A, value: "1"}, {name: A, value: "2"}]
        resources: {limits: {cpu: 0.5, memory: null}}
      volumes: [{name: password, secret: {secretName: password, defaultMode: 0400}}]
