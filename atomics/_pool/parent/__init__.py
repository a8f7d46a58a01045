"""The pool's thread in the parent, and the workers that it keeps alive."""
