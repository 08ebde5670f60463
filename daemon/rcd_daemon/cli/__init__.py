"""The `rcd` command. The only part of the daemon package that uses the client."""
