"""Serving connections: the event loop, dispatch, and life under a supervisor."""
