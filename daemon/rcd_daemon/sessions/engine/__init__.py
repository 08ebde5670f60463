"""Decides what to send. It does no I/O, reads no clock and knows no API's spelling.

    step(session, situation) -> (new session, intents, turn)

Theory of operation

A provider caches the front of a request, so the engine keeps the front as it was. A *branch* is
one line of conversation on one endpoint and model. It has a *pin*, the system prompt that opens
each of its requests, and *updates*, each anchored behind the message that it first followed. An
update quotes the changed places of the prompt as they now read. The pin and its updates always
add up to the host's current prompt, line for line, since each update is the exact difference
between what was told before it and that prompt.

For each request, `branches` finds those that share its history, and `routes` works out how each
could carry it. A route must pass four gates:

    rank      Only facts may travel as user text, unless the user is trusted (`prompt.facts`).
    privacy   Text that the prompt has dropped stays only in its own conversation (`privacy`).
    validity  The API must have a place for each update (`Conversation.fits`).
    cost      It must be cheaper than a fresh pin, now and later, and not much larger (`cost`).

A fresh pin is the host's own prompt and tools. It passes every gate, so it is what goes out
whenever there is doubt. Guesses about the text choose among faithful routes, and never supply
the words that are sent.

Last, `markers` says where the provider should write its cache, from what stayed the same in this
branch and in other conversations (`sharing`), and `causes` notes why the request may miss.
"""
