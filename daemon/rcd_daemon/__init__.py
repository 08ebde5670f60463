"""The rcd daemon and its command line."""
