"""The methods of the tokens area."""

from rcd_protocol.methods.declaration import Method

METHODS: tuple[Method, ...] = ()
