apiVersion: example.com/v1
kind: WebApp
metadata:
  name: storefront
  namespace: default
spec:
  image: nginx:1.27
  port: 80
  replicas: 2
  maxReplicas: 5
  env:
    - name: GREETING
      value: hello
  settings:
    theme: dark
