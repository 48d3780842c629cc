apiVersion: v1
kind: Service
metadata:
  name: evald
spec:
  # evald is not ready while Kafka is down, which is when its page and metrics are needed most.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 9853
      targetPort: http
