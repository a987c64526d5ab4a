apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-nats
---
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
      serviceAccountName: towline-nats
      # So that the issuer can tell the server to reload.
      shareProcessNamespace: true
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
      initContainers:
        # A sidecar. It makes the certificate and every login, and the server starts after that.
        - name: issuer
          image: towline
          restartPolicy: Always
          command: [towline]
          args: [nats-issuer, /etc/towline/access]
          env:
            - name: TOWLINE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: TOWLINE_HTTP_HOST
              value: "*"
            - name: TOWLINE_HTTP_PORT
              value: "8080"
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: access, mountPath: /etc/towline/access}
      containers:
        - name: nats
          image: nats:2.11.15-alpine3.22
          command: [nats-server]
          args:
            - --config=/etc/towline/config/server.conf
          env:
            - name: SERVER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: GOMEMLIMIT
              value: 900MiB
          ports:
            - {name: client, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor, scheme: HTTPS}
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
            - {name: config, mountPath: /etc/towline/config}
            - {name: access, mountPath: /etc/towline/access}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: towline-nats}
        - name: access
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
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
