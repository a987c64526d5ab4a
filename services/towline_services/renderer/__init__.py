"""The renderer: the only place where an operator's code runs. It has no cluster credentials."""
