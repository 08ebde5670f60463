"""Token counts, always equal to those of the model's own tokenizer.

The daemon turns a name into a vocabulary (`encodings`, `models`), and passes the text to that
vocabulary's process (`processes`). All other modules run there, starting from `worker`.
"""
