# The sandbox has no provisioner, so these three volumes stand in for one.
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
  hostPath: {path: /data/1}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: growing-2
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  hostPath: {path: /data/2}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: growing-3
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  hostPath: {path: /data/3}
---
apiVersion: example.com/v1
kind: Db
metadata:
  name: orders
  namespace: default
spec:
  version: "1.0" # one that ends in -bad crashes on the sandbox
  disk: 1Gi
  storageClass: growing
  groups: {hot: 2, warm: 1}
  backups: true
