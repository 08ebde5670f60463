"""For frameworks that take no wrapped client. Those that do need no code."""
