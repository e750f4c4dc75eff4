"""The whole micro table. Importing this module loads every family."""

from __future__ import annotations

from ptoasm.isa.micro import (  # noqa: F401
    arithmetic,
    convert,
    cube,
    cube_moves,
    fixpipe,
    loads,
    masks,
    older_names,
    pointers,
    rearrange,
    reduce,
    sort,
    stores,
    transfers,
    virtual_memory,
)
from ptoasm.isa.micro.entry import MICRO as MICRO
