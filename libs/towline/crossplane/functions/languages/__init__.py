"""What a worker runs. Each language needs its extra, and has a function for each Job action."""
