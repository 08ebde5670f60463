"""What was spent, what it would have been without rcd, and what to change.

Each turn has a request that is not sent: the host's own, or rcd's if the session only observes.
`foresight` reduces it to a `sketch` of hashes and sizes, and puts that through `shadow`, a model of
the provider's cache. If the real request will miss, `remedies` asks what would have helped.

Once the usage is known, `estimate` turns those sizes into tokens, `columns` lists what the turn
adds to each sum, and `books` adds it. The sums are of tokens, so no request waits for a price.

A `report` reads the sums, and applies `prices` and `advice` to them, in a process of its own.
"""
