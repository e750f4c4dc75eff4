"""The `debug` command and its prompt."""
