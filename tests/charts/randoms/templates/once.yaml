{{- if not (lookup "v1" "ConfigMap" .Release.Namespace "once") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: once
data:
  id: {{ uuidv4 }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: named-{{ randAlphaNum 8 | lower }}
data:
  sees: {{ lookup "v1" "Secret" .Release.Namespace "" | dig "items" list | len | quote }}
