"""Ways to send messages between processes."""
