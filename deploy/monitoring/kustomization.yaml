# For a cluster that runs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- objects.yaml
