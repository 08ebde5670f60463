"""Adapters that put rcd under an SDK or an agent. They only carry data."""
