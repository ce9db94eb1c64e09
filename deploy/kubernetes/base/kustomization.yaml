# A coordinator and three workers: `kubectl apply -k`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tidemill
resources:
  - namespace.yaml
  - coordinator.yaml
  - worker.yaml
images:
  # Build the project's Dockerfile, push the image, and set its name and tag here.
  - name: tidemill
    newName: registry.example.org/tidemill
    newTag: "1"
