"""What rcd's daemon and its clients agree on. Nothing here does I/O."""

__version__ = "0.1.0"

# Raised when a client of one release can no longer talk to a daemon of another.
PROTOCOL = 1
