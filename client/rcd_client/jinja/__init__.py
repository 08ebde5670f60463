"""Jinja templates, rendered in this process from files that the daemon supplies.

Jinja2 defines the text. MiniJinja, which is several times faster, renders whatever the two are
known to agree on. Only `options` can be imported without the extra `jinja`.
"""
