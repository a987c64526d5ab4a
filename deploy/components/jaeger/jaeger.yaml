apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-jaeger
  labels:
    app.kubernetes.io/name: towline-jaeger
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-jaeger
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-jaeger
        app.kubernetes.io/part-of: towline
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.11.0
          ports:
            - {name: otlp-http, containerPort: 4318}
            - {name: ui, containerPort: 16686}
          livenessProbe:
            httpGet: {path: /, port: ui}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /, port: ui}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: towline-jaeger
spec:
  selector:
    app.kubernetes.io/name: towline-jaeger
  ports:
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
    - {name: ui, port: 16686, targetPort: ui}
---
# The UI has no login, so it is left to `kubectl port-forward`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towline-jaeger
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: towline-jaeger
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: towline
              app.kubernetes.io/component: service
      ports:
        - port: 4318
