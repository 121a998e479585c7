"""What one request may ask for."""

BODY_BYTES = 1 << 19
QUERY_TOKENS = 1_000
"""Validation takes time in the square of this."""
EXPANDED_FIELDS = 2_000
"""With every fragment written out. Fragments that use each other can double it at each step."""
DEPTH = 12
ALIASES = 30
PAGE_ROWS = 1_000
REQUEST_ROWS = 20_000
"""Over all the lists of a request, nested ones included."""
REQUEST_TABLES = 4
NEIGHBOURHOOD = 50_000
PATHS = 100
EVIDENCE = 100
RUNS = 20
REQUEST_SECONDS = 20.0
