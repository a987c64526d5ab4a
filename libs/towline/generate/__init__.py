"""Turns an operator's types into CRDs, RBAC and manifests. The same input gives the same bytes."""
