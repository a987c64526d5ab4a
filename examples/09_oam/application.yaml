# towline dev examples/09_oam/oam_platform.py --apply examples/09_oam/application.yaml
apiVersion: core.oam.dev/v1alpha2
kind: Component
metadata:
  name: settings
spec:
  workload:
    apiVersion: v1
    kind: ConfigMap
    data:
      greeting: hello
---
apiVersion: core.oam.dev/v1alpha2
kind: Component
metadata:
  name: storefront
spec:
  workload:
    apiVersion: core.oam.dev/v1alpha2
    kind: ContainerizedWorkload
    spec:
      containers:
        - name: web
          image: nginx:1.27
          ports:
            - {name: http, containerPort: 80}
          config:
            - path: /usr/share/nginx/html/index.html
  parameters:
    - name: image
      fieldPaths: ["spec.containers[0].image"]
---
apiVersion: core.oam.dev/v1alpha2
kind: HealthScope
metadata:
  name: shop
---
apiVersion: core.oam.dev/v1alpha2
kind: ApplicationConfiguration
metadata:
  name: shop
spec:
  components:
    - componentName: settings
      dataOutputs:
        - {name: greeting, fieldPath: data.greeting}
    - componentName: storefront
      parameterValues:
        - {name: image, value: "nginx:1.28"}
      # The storefront is held back until the greeting exists.
      dataInputs:
        - valueFrom: {dataOutputName: greeting}
          toFieldPaths: ["spec.containers[0].config[0].value"]
      traits:
        - trait:
            apiVersion: core.oam.dev/v1alpha2
            kind: ManualScalerTrait
            spec: {replicaCount: 2}
        - trait:
            apiVersion: policy/v1
            kind: PodDisruptionBudget
            spec:
              minAvailable: 1
              selector:
                matchLabels: {app.oam.dev/component: storefront}
      scopes:
        - scopeRef: {apiVersion: core.oam.dev/v1alpha2, kind: HealthScope, name: shop}
