apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 3
  strategy:
    # A draining worker needs a running one to take its map output.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      app.kubernetes.io/name: tidemill-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidemill-worker
    spec:
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 70
      # The pause container is then process 1, and reaps orphaned processes.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tidemill-worker
      containers:
        - name: worker
          image: tidemill
          args:
            - worker
            - --listen=0.0.0.0:7071
            - --scratch=/scratch
            - --drain-timeout=60
            - --memory-monitor
          env:
            - {name: HOME, value: /tmp}
            - {name: TIDEMILL_CLUSTER, value: "coordinator:7070"}
            - {name: TIDEMILL_TOKEN_FILE, value: /token/token}
          ports:
            - {name: shuffle, containerPort: 7071}
          # No probe involves the coordinator: a restart during its outage would lose map output.
          readinessProbe:
            tcpSocket: {port: shuffle}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: shuffle}
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          # A worker has one slot per CPU of the limit, and divides its memory among the slots.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /token, readOnly: true}
            - {name: scratch, mountPath: /scratch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: tidemill-token, defaultMode: 0440}
        - {name: scratch, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: tidemill-worker
