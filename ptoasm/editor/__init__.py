"""The language server and highlighting. They call `api` and decide nothing."""
