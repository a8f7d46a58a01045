"""A lock-free ring between one producer and one consumer."""
