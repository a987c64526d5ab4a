"""Work that finishes: children that are made once, and steps that run once for a key."""
