apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: towline-system
resources:
  - ../../base
components:
  - ../../components/ha
