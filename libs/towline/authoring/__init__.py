"""The types that an operator's author writes with. Nothing here does I/O."""
