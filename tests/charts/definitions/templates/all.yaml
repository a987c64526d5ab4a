apiVersion: parts.test/v1
kind: Widget
metadata:
  name: {{ .Release.Name }}
spec:
  word: {{ .Values.word }}
  {{- /* At an install, helm 4 may read discovery before its CRDs are there. */}}
  {{- if ne .Values.word "one" }}
  gadgets: {{ .Capabilities.APIVersions.Has "parts.test/v1/Gadget" }}
  {{- end }}
