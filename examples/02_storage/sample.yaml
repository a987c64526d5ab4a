apiVersion: storage.example.com/v1
kind: Store
metadata:
  name: logs
  namespace: default
spec:
  readers:
    - arn:aws:iam::123456789012:role/analyst
