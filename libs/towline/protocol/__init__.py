"""What the four services agree on: messages, marks on objects, limits. Nothing here does I/O."""
