"""Composition functions: the steps that are not built in.

`call` is the step. It speaks `messages` to a Function, which `runners` chooses: one that is
`remote`, or `gotemplate`, `kcl` or `python`. Those three run the author's source in `workers`.
"""
