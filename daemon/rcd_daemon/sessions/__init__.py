"""Sessions: a steady request prefix, with nothing withheld from the model.

`service` is the way in. `prompt` turns a system prompt into a pin and updates, `shapes` reads
and edits each API's body, and `providers` holds what endpoints take, refuse and report.
"""
