"""Crossplane's XRDs and Compositions, compiled to ordinary controllers.

`loader` reads the documents into `definition` and `composition`, and finds their mistakes.
A Composition is a `pipeline` of steps: those that are `builtin`, and calls of `functions`.
`controllers` has the Programs, and `crds` makes their CRDs.
"""
