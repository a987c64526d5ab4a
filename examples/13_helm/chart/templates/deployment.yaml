apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      cache: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        cache: {{ .Release.Name | quote }}
      annotations:
        max-memory: {{ .Values.maxMemory | quote }}
    spec:
      containers:
        - name: redis
          image: {{ required "an image is required" .Values.image | quote }}
          {{- if .Values.maxMemory }}
          args: [/etc/redis/redis.conf]
          volumeMounts:
            - {name: config, mountPath: /etc/redis}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}
          {{- end }}
