apiVersion: delivery.example.com/v1
kind: Release
metadata:
  name: checkout
  annotations:
    tracing.k8s.io/traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01
spec:
  version: "2.4"
  regions: [eu, us]
