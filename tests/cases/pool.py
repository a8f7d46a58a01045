"""What the shared tests need to know of the pool."""

from atomics._pool.dispatch import Dispatcher

SABOTAGE = {
    "hang": ("pools", (Dispatcher, "recover", lambda *args: None)),
}
