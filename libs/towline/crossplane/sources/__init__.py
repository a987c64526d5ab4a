"""Finding a step's source when it is not in the Composition. Nothing is ever downloaded.

`finder` says which files of the `repository` a step needs, following the imports of `kcl` and
`python`. The result is `Code`, which `shipping` carries to the renderer's Pod.
"""
