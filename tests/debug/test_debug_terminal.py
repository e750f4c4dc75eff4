"""The real prompt, through a pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import termios

import pytest
from support.debugging import ROWS
from support.kernels import ROOT

PATIENCE_SECONDS = 40
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
# The terminal is put back as it was when the prompt ends, so this is what shows that one has begun.
PROMPT_BEGINS = "\x1b[?2004h"
AS_OWNER = "import fcntl, termios; from ptoasm.__main__ import main; fcntl.ioctl(0, termios.TIOCSCTTY, 0); main()"


class Terminal:
    def __init__(self, folder, text, *options):
        (folder / "k.pto").write_text(text)
        self.ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (30, 80))
        settings = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "HOME": folder, "XDG_CONFIG_HOME": folder}
        self.process = subprocess.Popen(
            [sys.executable, "-c", AS_OWNER, "debug", folder / "k.pto", *options],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            env={**os.environ, **settings, "PYTHONPATH": ROOT},
        )
        os.close(theirs)
        self.unread = ""

    def read_to(self, mark):
        while mark not in self.unread:
            assert select.select([self.ours], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.ours, 1 << 16).decode(errors="replace")
        text, _, self.unread = self.unread.partition(mark)
        return ESCAPES.sub("", text)

    def type(self, keys, until=PROMPT_BEGINS):
        os.write(self.ours, keys.encode())
        return self.read_to(until)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(text, *options):
        started.append(terminal := Terminal(tmp_path, text, *options))
        assert "=>" in terminal.read_to(PROMPT_BEGINS)
        return terminal

    yield start
    for terminal in started:
        terminal.close()


def test_short_forms_enter_completion_and_history(start):
    terminal = start(ROWS)
    assert "=>   8" in terminal.type("s\r")
    assert "=>   9" in terminal.type("\r")
    terminal.type("brea\t", until="k")
    terminal.type(" tad\t", until="ds")
    assert "break 1: tadds" in terminal.type("\r")
    assert "called from line 10" in terminal.type("c\r")
    terminal.type("p fac\t", until="tor")
    assert "factor = 2" in terminal.type("\r")
    terminal.type("half a comm" + CTRL_C)
    terminal.type("set factor = 7\r")
    terminal.type(UP, until="7")
    assert "factor = 7" in terminal.type(UP + "\r")
    os.write(terminal.ours, CTRL_D.encode())
    assert terminal.process.wait(PATIENCE_SECONDS) == 0


def test_ctrl_c_stops_continue_and_keeps_the_state(start):
    # What the tile holds decides the loop, so the check ahead of the run is short and the run is long.
    text = ".tile t : vec f32[1, 8]\nt = texpands 0\nlet n = 0\nwhile t[0, 0] < 1 {\n let n = n + 1\n}\n"
    terminal = start(text, "--max-steps", "1e15")
    terminal.type("continue\r", until="Ctrl-C stops")
    assert "interrupted" in terminal.type(CTRL_C)
    trips = int(re.search(r"n = (\d+)", terminal.type("p n\r"))[1])
    terminal.type("back 2\r")
    assert trips > 0 and f"n = {trips - 1}\r" in terminal.type("p n\r")
