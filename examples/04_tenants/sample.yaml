apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: proxy
  namespace: platform
  labels:
    share-with: tenants
data:
  url: http://proxy.platform:3128
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels:
    tenant: small
