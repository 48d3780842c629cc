apiVersion: 1
providers:
  - name: evald
    type: file
    options:
      path: /etc/grafana/dashboards
