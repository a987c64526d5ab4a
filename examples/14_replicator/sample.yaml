apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-blue
  labels:
    pulls: private
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: platform
  annotations:
    replicator.example.com/to: pulls=private
stringData:
  token: not-a-real-token
