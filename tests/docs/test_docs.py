"""Runs the examples in the README and in docs/. What follows the opening of a fenced block says how:

pto             with a `.kernel NAME` line: saved as NAME.pto, and must check clean
pto bad=CODE    must give that code and no other; plain `bad` takes any
diff            applied to the kernel above it, which must then check clean
python          run, with the functions named `test_*` that it defines
console         each `$ ptoasm ...` must print the lines below it; `...` stands for any lines
file=NAME       saved under that name, whatever its language
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.kernels import PROGRAMS, ROOT, cli, cli_json
from support.pages import FENCE, apply_change, blocks, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These show long runs, debugger sessions and extensions, which other tests cover.
NOT_FOLLOWED = ("architecture", "debugging", "isa", "performance", "CHANGELOG")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def faults(path):
    return {found["code"] for found in cli_json("check", path)["diagnostics"] if found["severity"] != "note"}


def output_of(command):
    ours, _, piped_to = command.partition(" | ")
    done = cli(*shlex.split(ours)[1:])
    if not piped_to:
        return done.output
    return done.stderr + subprocess.check_output(shlex.split(piped_to), input=done.stdout, text=True)


def follow_session(session):
    def steady(text):
        """The last bits of a result depend on the host's maths library."""
        return re.sub(r"largest error \S+", "largest error", text)

    for command, shown in re.findall(r"^\$ (ptoasm .*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        lines = (r"(.*\n)*" if line == "..." else re.escape(line) + r" *\n" for line in steady(shown).splitlines())
        output = output_of(command)
        assert re.fullmatch("".join(lines) + r"\n*", steady(output)), f"$ {command}\n{output}"


@each_page
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PROGRAMS, "programs")
    kernel, names, found = None, {}, blocks(page)
    for block, following in zip(found, [*found[1:], None]):
        named = re.search(r"^\.kernel (\w+)", block.text, re.MULTILINE) if block.language == "pto" else None
        if named or "file" in block.marks:
            path = Path(block.marks.get("file") or f"{named[1]}.pto")
            path.write_text(block.text)
            if named or block.language == "mlir":
                kernel, bad = path, block.marks.get("bad")
                assert faults(path) if bad == "" else faults(path) == {bad} - {None}, block.text
        elif page.stem in NOT_FOLLOWED:
            continue
        elif block.language == "diff":
            apply_change(kernel, block.text)
            assert (following and following.language == "diff") or not faults(kernel), block.text
        elif block.language == "console":
            follow_session(block.text)
        elif block.language == "python":
            run_python(block.text, names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", FENCE.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_every_code_has_its_section():
    source = "".join(path.read_text() for path in (ROOT / "ptoasm").rglob("*.py"))
    used = set(re.findall(r"""\b(?:Diagnostic|error|usage_error)\(\s*"([\w-]+)",""", source))
    assert len(used) > 15 and used <= anchors(ROOT / "docs/diagnostics.md")
