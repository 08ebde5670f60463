"""`rcd proxy`: sessions for any program that takes a base URL. It needs the extra `proxy`."""
