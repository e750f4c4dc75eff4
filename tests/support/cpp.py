"""C++ kernels from text."""

import textwrap

from ptoasm import PtoError
from ptoasm.api.kernel import Options, check_source, open_kernel
from ptoasm.source.text import Source

PRELUDE = """\
#include <pto/pto-inst.hpp>
using namespace pto;
template <class T, int R, int C> using Matrix = GlobalTensor<T, TileShape2D<T, R, C>, BaseShape2D<T, R, C>>;
template <class T, int R, int C> using Vec = Tile<TileType::Vec, T, R, C>;
#define ORDER(from, to) set_flag(PIPE_##from, PIPE_##to, EVENT_ID0), wait_flag(PIPE_##from, PIPE_##to, EVENT_ID0)
"""


def source(text):
    return Source("kernel.cpp", PRELUDE + textwrap.dedent(text))


def kernel(text, **options):
    return open_kernel(source(text), Options(**{"arch": "a3", **options}))


def findings(text, **options):
    """The errors and warnings of a check, whether or not the text makes a kernel."""
    try:
        found = check_source(source(text), Options(**{"arch": "a3", **options}), {})[1]
    except PtoError as failure:
        found = failure.diagnostics
    return [diagnostic for diagnostic in found if diagnostic.severity != "note"]


def marked(found):
    """Each diagnostic's code, and the word after `//` on its line."""
    return [(d.code, d.span and d.span.source.line_text(d.line).partition("// ")[2]) for d in found]
