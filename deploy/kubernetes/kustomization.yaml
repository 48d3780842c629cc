apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs:
      app.kubernetes.io/name: evald
    includeSelectors: true

resources:
  - deployment.yaml
  - volume.yaml
  - service.yaml
  - servicemonitor.yaml
  - prometheusrule.yaml

# The name gains a digest of the contents, so an edited config restarts the pod.
configMapGenerator:
  - name: evald
    files: [evald.yaml]
