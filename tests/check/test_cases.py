"""Runs tests/cases/*.pto. A file holds many kernels, each under a line such as `#--- name` or `//--- name`.

What stands above the first of them goes in front of each. `~ error[code]: text` in a comment expects that diagnostic
on its line, and `~ related` a related place there. Any other error or warning fails the case. Where a diagnostic
comes with a fix, the patched kernel must be rid of it.
"""

import re
from pathlib import Path

import pytest
from support.kernels import findings

from ptoasm.api import patch as mending
from ptoasm.api.kernel import Options
from ptoasm.source.files import read_source


def cases():
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.pto")):
        prelude, *parts = re.split(r"^(?:#|//)--- (.*)\n", path.read_text(), flags=re.M)
        for name, text in zip(parts[::2], parts[1::2]):
            yield pytest.param(prelude + text, id=f"{path.stem}: {name}")


@pytest.mark.parametrize("text", list(cases()))
def test_case(text, tmp_path):
    lines = list(enumerate(text.splitlines(), 1))
    wanted = [(n, *mark) for n, line in lines for mark in re.findall(r"~ (error|warning)\[([\w-]+)\]:? ?([^~]*)", line)]
    found = findings(text)
    assert sorted((d.span.line, d.severity, d.code) for d in found) == sorted(mark[:3] for mark in wanted), "\n".join(
        map(str, found)
    )
    for line, _, code, words in wanted:
        (diagnostic,) = (d for d in found if (d.span.line, d.code) == (line, code))
        assert words.strip() in " ".join(
            [diagnostic.message, diagnostic.label, *diagnostic.notes, diagnostic.help or ""]
        )
    assert {n for n, line in lines if "~ related" in line} <= {label.span.line for d in found for label in d.related}
    if any(d.fix for d in found):
        (tmp_path / "k.pto").write_text(text)
        patch, left = mending.patch(read_source(str(tmp_path / "k.pto")), Options(), {})
        assert [d.code for d in left if d.severity != "note" and "nothing writes" not in d.message] == [
            d.code for d in found if not d.fix
        ]
        assert not re.search(r"^\+.*ALL", patch, re.M)
