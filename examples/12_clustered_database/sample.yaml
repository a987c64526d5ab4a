# These three volumes stand in for a provisioner, on the sandbox or a cluster of one node.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: growing
provisioner: kubernetes.io/no-provisioner
allowVolumeExpansion: true
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: growing-1
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  hostPath: {path: /var/lib/growing/1}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: growing-2
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  hostPath: {path: /var/lib/growing/2}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: growing-3
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  hostPath: {path: /var/lib/growing/3}
---
apiVersion: example.com/v1
kind: Db
metadata:
  name: orders
  namespace: default
spec:
  version: "9.0.3" # a tag of valkey/valkey
  disk: 1Gi
  storageClass: growing
  groups: {hot: 2, warm: 1}
  backups: true
