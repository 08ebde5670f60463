"""Sessions: requests whose prefixes stay cached, and that still say all that the host said.

`service` is the way in. A module of `dialects` reads a body, `profiles` says what its endpoint
takes, the `engine` decides what to send, the dialect writes that, and `store` keeps the state.
"""
