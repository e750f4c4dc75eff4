"""Lets a result show itself in a notebook without importing the views, which import it."""

from collections.abc import Callable

# Gives the HTML of a report, a result, a profile or a tile. The package's `__init__` sets it.
html: Callable[..., str]
