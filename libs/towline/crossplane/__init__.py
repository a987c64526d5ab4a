"""Crossplane's XRDs and Compositions, compiled to ordinary controllers.

`loading` reads the documents into `definition` and `composition`, and finds their mistakes.
`composing` runs a Composition over one composite, by `patches`, `transforms` and `environment`.
`composite` and `claim` are the Programs, and `crds` makes their CRDs.
"""
