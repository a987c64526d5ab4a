apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-watcher
---
# service-pod.yaml has the rest of the Pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-watcher
  labels:
    app.kubernetes.io/name: towline-watcher
    app.kubernetes.io/component: service
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-watcher
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-watcher
    spec:
      serviceAccountName: towline-watcher
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-watcher
      containers:
        - name: towline
          args: [watcher]
          env:
            - name: NATS_USER
              value: watcher
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: nats
          secret: {secretName: towline-nats-watcher}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-watcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-watcher
