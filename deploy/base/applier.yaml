apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-applier
---
# service-pod.yaml has the rest of the Pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-applier
  labels:
    app.kubernetes.io/name: towline-applier
    app.kubernetes.io/component: service
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-applier
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-applier
    spec:
      serviceAccountName: towline-applier
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-applier
      containers:
        - name: towline
          args: [applier]
          env:
            - name: NATS_USER
              value: applier
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: nats
          secret: {secretName: towline-nats-applier}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-applier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-applier
