apiVersion: v1
kind: Namespace
metadata: {name: bookstore}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bookstore}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {currency: EUR}
---
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {password: only-for-the-demo}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      serviceAccountName: bookstore
      containers:
      - name: api
        image: example.org/bookstore/api:1.0
        envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: database}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  # The storefront changes only once the API behind it is ready.
  annotations: {trimtab.dev/wave: "1"}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: bookstore
      containers:
      - {name: web, image: example.org/bookstore/web:1.0}
