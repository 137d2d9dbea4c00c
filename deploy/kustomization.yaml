# What `trimtab install` applies. Use it as the base of a kustomization that names your image:
# see docs/operating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- crds.yaml
- controller.yaml
