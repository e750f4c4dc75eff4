"""The tile instructions, one module for each family."""
