"""The Programs that serve composites and claims, and what they make of a pipeline's result."""
