{{- define "job" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .on | quote }}
    helm.sh/hook-weight: {{ .weight | quote }}
    helm.sh/hook-delete-policy: {{ .policy | default "before-hook-creation" }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: a
          image: {{ .image | default "a:1" }}
{{- end }}
