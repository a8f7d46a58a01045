"""What the parent and its workers both use: the channels, and the messages on them."""
