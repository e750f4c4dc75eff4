"""The stated limits. docs/limits.md lists them; anything past one is a `limit` error."""

FILE_BYTES = 16 << 20
NESTING = 64
EXPRESSION_DEPTH = 100
STATEMENTS = 200_000
TILE_ARRAY = 4096
LOCAL_ARRAY = 1 << 16
INTEGER_BITS = 64
CORES = 4096
MEMORY_BYTES = 3 << 30
STEPS = 20_000_000
