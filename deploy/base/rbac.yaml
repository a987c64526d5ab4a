# All that the services may do until an operator's manifests give them more.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-read-controllers
rules:
  - apiGroups: [towline.dev]
    resources: [controllers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-read-controllers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline-read-controllers}
subjects:
  - {kind: ServiceAccount, name: towline-nats}
  - {kind: ServiceAccount, name: towline-watcher}
  - {kind: ServiceAccount, name: towline-applier}
  - {kind: ServiceAccount, name: towline-status-patcher}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-write-controller-status
rules:
  - apiGroups: [towline.dev]
    resources: [controllers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-write-controller-status
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline-write-controller-status}
subjects:
  # The applier says so when there is no status-patcher.
  - {kind: ServiceAccount, name: towline-applier}
  - {kind: ServiceAccount, name: towline-status-patcher}
---
# Each operator's manifests add the Secret of its renderer.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-keep-nats-logins
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - towline-nats-tls
      - towline-nats-watcher
      - towline-nats-applier
      - towline-nats-status-patcher
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-keep-nats-logins
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline-keep-nats-logins}
subjects:
  - {kind: ServiceAccount, name: towline-nats}
