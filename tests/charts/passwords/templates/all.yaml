{{- $live := lookup "v1" "Secret" .Release.Namespace "login" }}
{{- $password := dig "data" "password" (randAlphaNum 24 | b64enc) $live | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.word }}/app
---
{{- if not (lookup "v1" "Secret" .Release.Namespace "seed") }}
apiVersion: v1
kind: Secret
metadata:
  name: seed
  annotations:
    helm.sh/resource-policy: keep
stringData:
  seed: {{ randAlphaNum 24 | quote }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: found
data:
  given: {{ (lookup "v1" "ConfigMap" .Release.Namespace "given").data.colour }}
  absent: {{ lookup "v1" "ConfigMap" .Release.Namespace "absent" | toJson | quote }}
