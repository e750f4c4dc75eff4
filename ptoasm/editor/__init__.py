"""The language server, the debug adapter and highlighting. They call `api` and decide nothing."""
