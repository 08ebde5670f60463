"""`wrap()`: a session under an OpenAI or Anthropic SDK client."""
