{{- $password := randAlphaNum 24 }}
{{- $ca := genCA "ca" 1 }}
apiVersion: v1
kind: Secret
metadata:
  name: bare
stringData:
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.word }}/app
  ca.crt: {{ $ca.Cert | quote }}
  {{- if ne .Values.word "one" }}
  later: {{ $password | quote }}
  {{- end }}
