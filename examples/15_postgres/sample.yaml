apiVersion: v1
kind: Secret
metadata:
  name: postgres-admin
stringData:
  url: postgresql://postgres:change-me@127.0.0.1:5432/postgres
---
apiVersion: example.com/v1
kind: Tenant
metadata:
  name: shop
spec:
  server: postgres-admin
  database: shop
  user: shop
