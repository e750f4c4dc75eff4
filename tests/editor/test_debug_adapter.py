"""Talks to the debug adapter through pipes, as an editor does."""

import json
import os
import threading

import numpy as np
import pytest

from ptoasm.cli.dap.adapter import Adapter
from ptoasm.cli.dap.messages import Connection

KERNEL = """\
.cores 2
.const SCALE = 2
.arg x : in f32[8, 8]
.arg y : out f32[8, 8]
.macro scale(dst, src) {
    dst = tmuls src, SCALE
}
.tile scaled : vec f32[1, 8]
for row in block_idx .. 8 step 2 {
    t = tload x[row : row + 1, :]
    scale(scaled, t)
    tstore scaled, y[row : row + 1, :]
}
"""
X = np.arange(64, dtype=np.float32).reshape(8, 8)


class Editor:
    def __init__(self):
        (requests, self.out), (self.incoming, answers) = (
            (os.fdopen(read, "rb"), os.fdopen(write, "wb")) for read, write in (os.pipe(), os.pipe())
        )
        self.events, self.number = [], 0

        def serve():
            with answers:
                Adapter(Connection(requests, answers)).serve()

        self.thread = threading.Thread(target=serve)
        self.thread.start()

    def receive(self):
        length = int(self.incoming.readline().partition(b":")[2])
        return json.loads(self.incoming.read(2 + length))

    def send(self, command, **arguments):
        self.number += 1
        body = json.dumps({"seq": self.number, "type": "request", "command": command, "arguments": arguments}).encode()
        self.out.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.out.flush()
        while (message := self.receive())["type"] == "event":
            self.events.append(message)
        return message

    def ask(self, command, **arguments):
        answer = self.send(command, **arguments)
        assert answer["success"], answer["message"]
        return answer["body"]

    def until(self, *names):
        while (message := self.events.pop(0) if self.events else self.receive())["event"] not in names:
            pass
        return message["body"]

    def move(self, command, thread=1):
        self.ask(command, threadId=thread)
        return self.until("stopped", "exited")

    def start(self, breakpoints=(), **options):
        self.ask("initialize")
        self.ask("setBreakpoints", source={"path": os.path.abspath("k.pto")}, breakpoints=breakpoints)
        self.ask("launch", program="k.pto", type="ptoasm", **{"in": {"x": "x.npy"}}, **options)
        self.ask("configurationDone")
        return self.until("stopped", "exited")

    def frames(self, thread=1):
        return self.ask("stackTrace", threadId=thread)["stackFrames"]

    def value(self, text, thread=1):
        return self.ask("evaluate", expression=text, frameId=self.frames(thread)[0]["id"])["result"]

    def children(self, parent, **page):
        found = self.ask("variables", variablesReference=parent["variablesReference"], **page)["variables"]
        return {each["name"]: each for each in found}


@pytest.fixture
def editor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.pto").write_text(KERNEL)
    np.save("x.npy", X)
    yield (opened := Editor())
    opened.out.close()
    opened.incoming.read()
    opened.thread.join()


def test_a_conditional_breakpoint_stops_on_its_core_in_both_directions(editor):
    stop = editor.start([{"line": 12, "condition": "row == 2 or row == 5"}], define={"SCALE": 3})
    assert (stop["reason"], stop["threadId"], editor.value("scaled[0, 1]")) == ("breakpoint", 1, "51")
    assert [thread["name"] for thread in editor.ask("threads")["threads"]] == ["core 0", "core 1"]
    assert (editor.move("continue")["threadId"], editor.value("row", 2)) == (2, "5")
    assert (editor.move("reverseContinue", 2)["threadId"], editor.value("row")) == (1, "2")


def test_steps_go_into_a_macro_and_back(editor):
    editor.start([{"line": 11}])
    editor.move("stepIn")
    assert [frame["line"] for frame in editor.frames()] == [6, 11]
    editor.move("stepBack")
    editor.move("next")
    assert [frame["line"] for frame in editor.frames()] == [12]


def test_a_tile_expands_into_rows_and_elements_that_can_be_set(editor):
    editor.start([{"line": 12, "condition": "row == 2"}], out={"y": "y.npy"})
    scopes = {each["name"]: each for each in editor.ask("scopes", frameId=editor.frames()[0]["id"])["scopes"]}
    assert editor.children(scopes["Scalars"])["row"]["value"] == "2"
    row = editor.children(editor.children(scopes["Tiles"])["scaled"])["[0]"]
    elements = editor.children(row, start=2, count=2)
    assert {name: each["value"] for name, each in elements.items()} == {"[2]": "36", "[3]": "38"}
    editor.ask("setExpression", expression=elements["[3]"]["evaluateName"], value="-1")
    assert editor.move("continue") == {"exitCode": 0}
    np.testing.assert_array_equal(np.load("y.npy"), np.where(X == 19, -1, 2 * X))


def test_a_mismatch_stops_at_the_end_and_the_console_takes_commands(editor):
    assert editor.start(args=["--expect", "y=x.npy"], out={"y": "y.npy"})["reason"] == "exception"
    editor.ask("evaluate", expression="cause", context="repl")
    assert editor.frames(editor.until("stopped")["threadId"])[0]["line"] == 12
    editor.move("continue")
    assert editor.move("continue") == {"exitCode": 1} and not os.path.exists("y.npy")


def test_a_long_run_answers_and_can_be_paused(editor, tmp_path):
    (tmp_path / "k.pto").write_text(".arg x : in f32[8, 8]\nfor i in 0 .. 2000000 {\n    t = tload x\n}\n")
    editor.start(stopOnEntry=True)
    editor.ask("continue", threadId=1)
    assert len(editor.ask("threads")["threads"]) == 1
    assert editor.move("pause")["reason"] == "pause"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "needs `program`"),
        ({"program": "none.pto"}, "cannot read"),
        ({"program": "k.pto", "cores": "many"}, "--cores"),
        ({"program": "k.pto", "defne": {"SCALE": 1}}, "`define`"),
    ],
)
def test_a_wrong_launch_is_refused_with_its_cause(editor, arguments, words):
    assert words in editor.send("launch", **arguments)["message"]
    assert not editor.send("next", threadId=1)["success"]


def test_the_cores_of_all_ranks_are_threads(editor, tmp_path):
    (tmp_path / "k.pto").write_text(".ranks 2\n.arg x : in f32[8, 8]\nlet mine = rank + 10\nt = tload x\n")
    np.save("x.npy", np.zeros((2, 8, 8), np.float32))
    assert editor.start([{"line": 4, "condition": "rank == 1"}])["threadId"] == 2
    assert [thread["name"] for thread in editor.ask("threads")["threads"]] == ["rank 0", "rank 1"]
    assert editor.value("mine", 2) == "11"
