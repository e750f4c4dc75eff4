import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import cli, codes

from ptoasm.source.diagnostics import Diagnostic
from ptoasm.view.ci import Finding, github_line, sarif

RACY = ".sync manual\n.arg x : in f32[8, 64]\n.arg y : out f32[8, 64]\nt = tload x\ntstore t, y\n"


@pytest.fixture
def racy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "my kernel, 100%.pto").write_text(RACY)
    return path


def test_sarif_has_the_places_and_a_fix_that_mends(racy):
    done = cli("check", racy, "--format", "sarif")
    (result,) = json.loads(done.stdout)["runs"][0]["results"]
    assert (done.exit_code, result["ruleId"], result["level"]) == (1, "race", "error")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20kernel%2C%20100%25.pto"},
        "region": {"startLine": 5, "startColumn": 8, "endLine": 5, "endColumn": 9},
    }
    assert result["relatedLocations"][0]["physicalLocation"]["region"]["startLine"] == 4
    (change,) = result["fixes"][0]["artifactChanges"][0]["replacements"]
    lines = RACY.splitlines(keepends=True)
    lines.insert(change["deletedRegion"]["startLine"] - 1, change["insertedContent"]["text"])
    assert codes("".join(lines)) == []


def test_sarif_says_when_a_file_could_not_be_checked(racy):
    done = cli("check", racy, "missing.pto", "--format", "sarif")
    (run,) = json.loads(done.stdout)["runs"]
    assert (done.exit_code, len(run["results"]), run["invocations"]) == (2, 2, [{"executionSuccessful": False}])


def test_github_gets_a_command_for_each_diagnostic(racy):
    first, summary = cli("check", racy, "--format", "github").stdout.splitlines()
    assert first.startswith(
        "::error file=my kernel%2C 100%25.pto,line=5,endLine=5,col=8,endColumn=9,title=ptoasm race::"
    )
    assert summary == "1 of 1 files failed"


@given(st.text(st.sampled_from("a:,%0A\n\r\x1b{}[]()"), min_size=1))
def test_a_kernels_text_stays_text(text):
    finding = Finding(text, "assembly", Diagnostic("value", text))
    assert re.fullmatch(r"::error file=[^:,]*,title=ptoasm value::[^\n\r\x1b]*", github_line(finding))
    (result,) = sarif([finding], is_complete=True)["runs"][0]["results"]
    assert not re.search(r"[{}]|\]\(", re.sub(r"\{\{|\}\}", " ", result["message"]["text"]))
    assert Path(unquote(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])) == Path(text)
