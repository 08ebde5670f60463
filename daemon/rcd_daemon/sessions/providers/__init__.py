"""What providers take, what they refuse and what they report."""
