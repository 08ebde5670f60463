"""A system prompt's text: its outline, what changed in it, and the words that quote a change."""
