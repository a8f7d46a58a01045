"""What the put_many of a ring and of a queue share."""

# After this many small messages, `abort` is checked and other tasks may run.
MESSAGES_PER_SLICE = 256
