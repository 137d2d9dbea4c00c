name: frozen
releases:
- name: frozen-stack/base
  files: [manifests/settings-1.yaml]
- name: frozen-app
  namespace: frozen-stack
  needs: [frozen-stack/base]
  helm: {chart: ./chart, values: [{greeting: stacked}], secrets: [secrets.yaml]}
