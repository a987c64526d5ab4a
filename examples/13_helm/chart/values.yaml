image: redis:7.4
replicas: 1
# A memory limit such as 64mb. With none, there is no ConfigMap.
maxMemory: ""
