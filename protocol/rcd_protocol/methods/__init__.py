"""Every method on the wire. Each is declared once, in one of this package's modules."""

from rcd_protocol.errors import BadRequest
from rcd_protocol.methods import daemon, files, sessions, tokens
from rcd_protocol.methods.declaration import Method

METHODS: dict[str, Method] = {
    method.name: method for group in (files, tokens, sessions, daemon) for method in group.METHODS
}

# The areas that `rcd status` shows. A client gets their order from the daemon.
_KEEP_NOTHING = ("admin", "leases", "reports")
AREAS = tuple(dict.fromkeys(m.area for m in METHODS.values() if m.area not in _KEEP_NOTHING))


def find(name: str) -> Method:
    try:
        return METHODS[name]
    except KeyError:
        raise BadRequest(f"no method is named {name!r:.80}") from None
