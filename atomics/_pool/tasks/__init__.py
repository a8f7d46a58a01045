"""The parent's record of unfinished tasks, which any of its threads may change."""
