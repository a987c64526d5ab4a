"""Operators written as Python functions: declaring them, wiring them up, and running them."""
