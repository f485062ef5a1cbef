apiVersion: 1
providers:
  - name: callmend
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
