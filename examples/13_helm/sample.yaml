apiVersion: charts.example.com/v1
kind: Cache
metadata:
  name: sessions
  namespace: default
spec:
  replicas: 2
  maxMemory: 64mb
