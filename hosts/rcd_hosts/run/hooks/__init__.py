"""Code that runs inside the command, where a request's real destination is known."""
