"""Crossplane's XRDs and Compositions, compiled to ordinary controllers.

`files` reads a TARGET, and `loader` its documents into `definition` and `composition`.
A Composition is a `pipeline` of steps: those that are `builtin`, and calls of `functions`.
`sources` finds the files that those run, and `discovery` the kinds that they use.
`controllers` has the Programs, and `crds` makes their CRDs.
"""
