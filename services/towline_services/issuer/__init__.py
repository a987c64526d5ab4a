"""The issuer: it keeps one target's webhook certificate fresh, and the API server trusting it."""
