apiVersion: {{ ternary "policy/v1beta1" "policy/v1" (.Capabilities.APIVersions.Has "policy/v1beta1") }}
kind: PodDisruptionBudget
metadata:
  name: budget
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: {{ .Values.word }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster
data:
  version: {{ .Capabilities.KubeVersion.Version }}
  minor: {{ .Capabilities.KubeVersion.Minor | quote }}
  {{- range list "extensions/v1beta1" "batch/v1/CronJob" "towline.dev/v1alpha1/Controller" "no.test/v1" }}
  {{ replace "/" "_" . }}: {{ $.Capabilities.APIVersions.Has . | quote }}
  {{- end }}
