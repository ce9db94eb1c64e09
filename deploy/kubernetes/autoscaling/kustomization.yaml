# The base, with workers that scale on the coordinator's metrics. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tidemill
resources:
  - ../base
  - autoscaler.yaml
patches:
  - target: {kind: Deployment, name: worker}
    patch: |
      - {op: remove, path: /spec/replicas}
  # Prometheus sends the token, so /metrics must be served over HTTPS.
  - target: {kind: StatefulSet, name: coordinator}
    path: https.yaml
