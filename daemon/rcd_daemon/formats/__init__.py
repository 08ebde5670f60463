"""Readers of the file formats that users bring. Text in, data out."""
