"""What rcd's daemon and its clients agree on."""

__version__ = "0.3.0"

# Raised when a client of one release can no longer talk to a daemon of another.
PROTOCOL = 1


OLDEST_DAEMON = "0.2.0"  # whose replies have all that this release's client reads
