apiVersion: v1
kind: Secret
metadata:
  name: ledger-keys
stringData:
  PAYMENTS_KEY: not-a-real-key
---
apiVersion: example.com/v1
kind: DatabaseApp
metadata:
  name: ledger
spec:
  image: registry.example.com/ledger
  version: "1.0"
  apiKeys: ledger-keys
