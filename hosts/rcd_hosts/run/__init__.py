"""`rcd run`: a proxy for the life of one command.

Nothing here works out where a command would send a request. The command says so itself: by the URL
of the request (`hooks`), by a variable that is already set (`variables`), or when asked (`codex`).
"""
