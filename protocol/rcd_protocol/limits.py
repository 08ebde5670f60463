"""Bounds on input. Each is well above real use; past it, a call is refused quickly."""

MEBIBYTE = 1 << 20

MESSAGE_BYTES = 128 * MEBIBYTE
MESSAGE_ITEMS = 1_000_000  # in one array or map
CONNECTIONS = 4096
CALLS_IN_FLIGHT = 32  # on one connection; further ones wait their turn

FILE_BYTES = 8 * MEBIBYTE
NESTING = 64  # of includes, conditions, folders, and data in a file
SCAN_NAMES = 50_000  # under one root
DATA_ITEMS = 1_000_000  # in one YAML file, with its aliases expanded

RENDERED_CHARACTERS = 32 * MEBIBYTE
INCLUDES = 10_000  # distinct files in one render
SEARCH_DIRECTORIES = 1024
CONDITIONS = 10_000  # in one file
CONDITION_CHARACTERS = 4096
CONDITION_BITS = 100_000  # of a number that a condition computes
PLACEHOLDERS = 100_000  # in one render
