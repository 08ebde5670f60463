"""The template language: from files to a plan, and from a plan to text."""
