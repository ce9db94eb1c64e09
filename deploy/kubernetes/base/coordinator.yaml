apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector:
    app.kubernetes.io/name: tidemill-coordinator
  ports:
    - {name: rpc, port: 7070, targetPort: rpc}
    - {name: web, port: 7080, targetPort: web}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  # The journal is SQLite, so a second replica would be a second cluster.
  replicas: 1
  serviceName: coordinator
  selector:
    matchLabels:
      app.kubernetes.io/name: tidemill-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidemill-coordinator
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each mount makes every file of the store group-writable.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: tidemill
          # A subdirectory, because --state must be private and root owns the volume.
          args: [coordinator, --state=/data/state, "--listen=0.0.0.0:7070", "--web=0.0.0.0:7080"]
          env:
            - {name: HOME, value: /tmp}
          ports:
            - {name: rpc, containerPort: 7070}
            - {name: web, containerPort: 7080}
          startupProbe:
            httpGet: {path: /health, port: web}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /health, port: web}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/active, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    # The keys, the journal and the store.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
