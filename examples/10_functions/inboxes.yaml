apiVersion: platform.example.com/v1
kind: Inbox
metadata:
  name: shop
spec:
  topics: [orders, refunds]
---
apiVersion: platform.example.com/v1
kind: Inbox
metadata:
  name: depot
spec:
  topics: [parcels]
  retentionDays: 1
  crossplane:
    compositionRef: {name: inbox-kcl}
