"""Patching and deleting objects that are not children."""
