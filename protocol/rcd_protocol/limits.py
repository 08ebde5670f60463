"""Bounds on input. Each is well above real use; past it, a call is refused quickly."""

MEBIBYTE = 1 << 20

MESSAGE_BYTES = 128 * MEBIBYTE
MESSAGE_ITEMS = 1_000_000  # in all of one request's arrays and maps
INTEGER_BITS = 8192  # in a request
CONNECTIONS = 4096
CALLS_IN_FLIGHT = 32  # on one connection; further ones wait their turn
BUFFERED_BYTES = 512 * MEBIBYTE  # of unfinished requests and unread replies, over all connections
IN_FLIGHT_BYTES = 512 * MEBIBYTE  # of the requests being worked on, over all connections

FILE_BYTES = 8 * MEBIBYTE
NESTING = 64  # of includes, conditions, folders, and data in a file
SCAN_NAMES = 50_000  # under one root
DATA_ITEMS = 200_000  # in one JSON file, or one YAML file with its aliases expanded
TOML_CHARACTERS = MEBIBYTE
ENV_CHARACTERS = MEBIBYTE
ENV_LINES = 50_000
FRONT_MATTER_CHARACTERS = 65_536
PATTERN_CHARACTERS = 1024  # of a glob

RENDERED_CHARACTERS = 32 * MEBIBYTE
INCLUDES = 10_000  # distinct files in one render, or tools in one prompt
INCLUDE_LOOKUPS = 100_000  # in one render: each include counts once for each search directory
SEARCH_DIRECTORIES = 1024
CONDITIONS = 10_000  # in one file
CONDITION_CHARACTERS = 4096
ALL_CONDITION_CHARACTERS = 250_000  # in one render
CONDITION_BITS = 100_000  # of a power that a condition computes
PLACEHOLDERS = 100_000  # in one render
LAYERS = 1024  # of one system prompt

TOKEN_RUN = 2_000_000  # characters with no end of a word, which a tokenizer must take whole

LOG_BYTES = MEBIBYTE  # of a detached daemon's log
