"""The methods of the sessions area."""

from rcd_protocol.methods.declaration import Method

METHODS: tuple[Method, ...] = ()
