"""Turning a Change into a Plan. Python functions, Crossplane and OAM are each a Program."""
