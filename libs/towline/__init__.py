"""Kubernetes operators as typed Python functions."""
