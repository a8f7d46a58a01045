"""Objects and arrays to bytes, and back."""
