# NATS holds nothing that can't be lost, so it has no persistent volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: towline-nats
  labels:
    app.kubernetes.io/name: towline-nats
spec:
  replicas: 1
  serviceName: towline-nats-peers
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-nats
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-nats
        app.kubernetes.io/part-of: towline
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-nats
      containers:
        - name: nats
          image: nats:2.11.15-alpine3.22
          command: [nats-server]
          args:
            - --config=/etc/towline/nats.conf
            - --server_name=$(POD_NAME)
            - --addr=0.0.0.0
            - --port=4222
            - --http_port=8222
            - --store_dir=/data
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: GOMEMLIMIT
              value: 900MiB
            - name: WATCHER_PASSWORD
              valueFrom:
                secretKeyRef: {name: towline-nats, key: watcher}
            - name: RENDERER_PASSWORD
              valueFrom:
                secretKeyRef: {name: towline-nats, key: renderer}
            - name: APPLIER_PASSWORD
              valueFrom:
                secretKeyRef: {name: towline-nats, key: applier}
            - name: STATUS_PATCHER_PASSWORD
              valueFrom:
                secretKeyRef: {name: towline-nats, key: status-patcher}
          ports:
            - {name: client, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/towline}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: towline-nats}
        - name: data
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: towline-nats
spec:
  selector:
    app.kubernetes.io/name: towline-nats
  ports:
    - {name: client, port: 4222, targetPort: client}
---
# Names each server, so that a cluster of them can form before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: towline-nats-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: towline-nats
  ports:
    - {name: cluster, port: 6222}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-nats
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-nats
