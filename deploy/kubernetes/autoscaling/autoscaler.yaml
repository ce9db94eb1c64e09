apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 1
  maxReplicas: 20
  # The autoscaler uses the larger of the two replica counts.
  metrics:
    # One worker for every four waiting tasks.
    - type: External
      external:
        metric: {name: tidemill_tasks_waiting}
        target: {type: AverageValue, averageValue: "4"}
    # A worker has two slots. This keeps the workers that run a job's last tasks.
    - type: External
      external:
        metric: {name: tidemill_worker_slots_busy}
        target: {type: AverageValue, averageValue: "2"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      # The remaining workers must have time to copy the map output of those that drain.
      policies:
        - {type: Percent, value: 50, periodSeconds: 90}
