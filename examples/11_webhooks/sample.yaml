apiVersion: cache.example.com/v1alpha1
kind: Cache
metadata:
  name: sessions
spec:
  megabytes: 256
