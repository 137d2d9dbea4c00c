apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {trimtab.dev/wait: "false"}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
