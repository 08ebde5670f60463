"""Sessions under an HTTP exchange: `wrap()` for the providers' SDKs, and the core of `rcd proxy`.

`exchange`, `usage` and `warming` decide what is sent and recorded, and do no I/O. `runners` reaches
the daemon and the clock. `httpx_sdks`, `boto` and the proxy each bring a way to send.
"""
