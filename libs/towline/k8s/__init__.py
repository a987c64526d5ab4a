"""What Kubernetes does, as pure functions: identity, field sets, readiness, Secrets."""
