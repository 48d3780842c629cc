apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evald
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
