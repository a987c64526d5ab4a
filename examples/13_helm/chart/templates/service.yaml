apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    cache: {{ .Release.Name | quote }}
  ports:
    - port: 6379
