# A Jaeger with traces in memory, and the setting that sends all four services' spans to it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - jaeger.yaml
configMapGenerator:
  - name: towline-settings
    behavior: merge
    literals:
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://towline-jaeger:4318
    options:
      disableNameSuffixHash: true
