"""Methods whose results are functions of files, cached until one of those changes."""

from rcd_protocol.methods.declaration import Method

METHODS: tuple[Method, ...] = ()
