---
# nothing but a comment
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: repeats
  namespace:
  annotations:
  labels:
    app: first
    app: last
data:
  state: {{ ternary "new" "existing" .Release.IsInstall }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: only-{{ .Values.word }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kept-{{ .Values.word }}
  annotations:
    helm.sh/resource-policy: keep
