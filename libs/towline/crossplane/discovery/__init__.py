"""Working out the kinds that a Composition's functions use, so that its author need not list them.

`literals` reads them from the source. `rehearsal` runs the Composition until all is ready, on the
composites that `examples` finds.
"""
