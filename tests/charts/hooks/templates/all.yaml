{{- include "job" (dict "name" "a-migrate" "on" "pre-install,pre-upgrade" "weight" 10 "image" .Values.image) }}
{{- include "job" (dict "name" "b-check" "on" "pre-install,test" "weight" 2 "policy" "hook-succeeded") }}
{{- include "job" (dict "name" "c-announce" "on" "Post-Install" "weight" -9) }}
{{- include "job" (dict "name" "d-tidy" "on" "post-rollback, post-upgrade" "weight" 0) }}
{{- include "job" (dict "name" "e-test" "on" "test" "weight" 0) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: y-runner
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: hook-succeeded
---
apiVersion: v1
kind: Secret
metadata:
  name: z-key
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: "-5"
stringData:
  key: {{ randAlphaNum 24 | quote }}
  word: {{ .Values.word }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: main
data:
  word: {{ .Values.word }}
