apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: evald
spec:
  jobLabel: app.kubernetes.io/name # job="evald", which the rules look for, under any name prefix
  selector:
    matchLabels:
      app.kubernetes.io/name: evald
  endpoints:
    - port: http
      interval: 15s
