apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-status-patcher
---
# service-pod.yaml has the rest of the Pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-status-patcher
  labels:
    app.kubernetes.io/name: towline-status-patcher
    app.kubernetes.io/component: service
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-status-patcher
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-status-patcher
    spec:
      serviceAccountName: towline-status-patcher
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-status-patcher
      containers:
        - name: towline
          args: [status-patcher]
          env:
            - name: NATS_USER
              value: status-patcher
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: nats
          secret: {secretName: towline-nats-status-patcher}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-status-patcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-status-patcher
