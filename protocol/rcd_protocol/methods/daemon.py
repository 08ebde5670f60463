"""Methods about the daemon itself, and those that a fenced client is built on."""

from rcd_protocol.methods.declaration import INT, MAP, STR, Method, Type

# Names one cache entry of one run of the daemon: [instance, entry id].
TICKET = Type(
    "a pair of integers", lambda v: type(v) is list and len(v) == 2 and all(map(INT.accepts, v))
)

METHODS = (
    Method("hello", "admin"),
    Method("status", "admin"),
    Method("clear", "admin"),
    Method("stop", "admin"),
    Method("lease", "leases", {"method": STR, "args": MAP}, {"held": TICKET}),
)
