# Scrapes every role of manifests/. Prometheus needs the right to list and watch pods in fnfleet-system, the label
# fnfleet.dev/caller=true on its namespace, the ca.crt of the Secret fnfleet-tls, and a caller's token.
scrape_configs:
  - job_name: fnfleet
    scheme: https
    tls_config: {ca_file: /etc/fnfleet/ca.crt, server_name: dispatcher.fnfleet-system.svc}
    authorization: {credentials_file: /etc/fnfleet/token}
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [fnfleet-system]}
        selectors: [{role: pod, label: app.kubernetes.io/name=fnfleet}]
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: http}
      - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: role}
