"""Sessions on disk. `store.Store` is all that the rest of the daemon sees of them."""
