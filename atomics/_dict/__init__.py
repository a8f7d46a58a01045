"""A hash table that processes share."""
