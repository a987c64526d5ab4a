"""Calling a controller's functions in a render, each with the inputs that it names."""
