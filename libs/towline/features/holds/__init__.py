"""Guarantee 16: nothing precious is lost unless someone asked.

The renderer gathers the evidence (`evidence`), by rendering the parent as it was before each edit
(`history`, `replay`). `decide.hold` then rules on every loss, for the applier and for `diff`.
"""
