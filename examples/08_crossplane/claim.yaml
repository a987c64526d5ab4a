apiVersion: platform.example.com/v1
kind: SharedBucket
metadata:
  name: reports
spec:
  location: US
  reader: analytics
  writeConnectionSecretToRef:
    name: reports-bucket
