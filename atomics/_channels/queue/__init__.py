"""A queue of picklable objects for any number of producers and consumers."""
