# Nothing reaches Towline's Pods but what a policy below allows. The Pods' own way out is left
# open: only you know where your API server, your collector and your steps' targets are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towline-deny-ingress
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: towline
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towline-metrics
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: towline
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              towline.dev/metrics: "true"
      ports:
        - port: http
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towline-nats
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: towline-nats
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: towline
              app.kubernetes.io/component: service
      ports:
        - port: 4222
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: towline-nats
      ports:
        - port: 6222
