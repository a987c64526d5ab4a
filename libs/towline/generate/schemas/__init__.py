"""A Resource class as an OpenAPI schema, in passes over a tree. `tree` runs them in order."""
