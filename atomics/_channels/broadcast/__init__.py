"""One publisher, whose messages go to any number of subscribers."""
