"""Taking over what Crossplane has composed. `diff` shows it, and `install` carries it out."""
