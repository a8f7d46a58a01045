"""What the put_many of a ring and of a queue share."""

# After this many small messages, `abort` is checked and an event loop gets a turn.
MESSAGES_PER_TURN = 256
