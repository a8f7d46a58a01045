"""A map: reading its input, running it in chunks, and giving its results."""
