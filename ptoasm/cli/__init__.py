"""The commands: they parse options, call `api` and show the result."""
