{{- if .Values.maxMemory }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  redis.conf: {{ printf "maxmemory %s" .Values.maxMemory | quote }}
{{- end }}
