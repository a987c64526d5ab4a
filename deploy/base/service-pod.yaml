# What the watcher's, the applier's and the status-patcher's Pods have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each-service
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/component: service
        app.kubernetes.io/part-of: towline
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: towline
          image: towline
          command: [towline]
          envFrom:
            - configMapRef: {name: towline-settings}
          env:
            - name: TOWLINE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: TOWLINE_HTTP_HOST
              value: "*"  # IPv4 and IPv6
            - name: TOWLINE_HTTP_PORT
              value: "8080"
            - name: NATS_PASSWORD_FILE
              value: /etc/towline/nats/password
            - name: NATS_CA
              value: /etc/towline/nats/ca.crt
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: nats, mountPath: /etc/towline/nats, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
