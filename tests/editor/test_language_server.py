"""Drives the server's handlers in process, as a client's messages would."""

import asyncio
import threading

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from support.kernels import codes

from ptoasm.editor import live_checks
from ptoasm.editor.language_server import make_server

URI = "file:///kernels/scale.pto"
KERNEL = """\
.arch a3
.sync manual
.const ROWS = 2 * 4
.arg x : in f32[ROWS, 64]
.arg y : out f32[ROWS, 64]
.tile t : vec f32[ROWS, 64] @ 0x100  # é 𝔸
t = tload x
set_flag MTE2, V, 0
wait_flag MTE2, V, 0
doubled = tadd t, t
set_flag V, MTE3, 0
wait_flag V, MTE3, 0
tstore doubled, y
"""
RACY = KERNEL.replace("set_flag V, MTE3, 0\nwait_flag V, MTE3, 0\n", "")


class Editor:
    def __init__(self, **settings):
        self.server, self.loop, self.version = make_server(), asyncio.new_event_loop(), 0
        self.published = asyncio.Queue()
        self.server.text_document_publish_diagnostics = self.published.put_nowait
        started = types.InitializeParams(types.ClientCapabilities(), initialization_options=settings)
        list(self.server.protocol.lsp_initialize(started))

    def open(self, text, uri=URI):
        self.text, self.uri, self.version = text, uri, self.version + 1
        item = types.TextDocumentItem(uri, "pto", self.version, text)
        self.server.protocol._handle_notification("textDocument/didOpen", types.DidOpenTextDocumentParams(item))

    def check(self, text, uri=URI):
        async def open_and_wait():
            self.open(text, uri)
            return await self.published.get()

        shown = self.loop.run_until_complete(open_and_wait())
        assert shown.version == self.version
        return shown.diagnostics

    def place(self, marked):
        """The position of `|` in a piece of the text."""
        before = self.text[: self.text.index(marked.replace("|", "")) + marked.index("|")]
        return types.Position(before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le")) // 2)

    def ask(self, feature, kind, *values, **more):
        params = kind(text_document=types.TextDocumentIdentifier(self.uri), **more)
        return self.server.protocol.fm.features[f"textDocument/{feature}"](params)

    def hover(self, marked):
        return self.ask("hover", types.HoverParams, position=self.place(marked)).contents.value

    def rename(self, marked, name):
        return self.edited(self.ask("rename", types.RenameParams, position=self.place(marked), new_name=name))

    def definition_lines(self, marked):
        found = self.ask("definition", types.DefinitionParams, position=self.place(marked))
        return [place.range.start.line + 1 for place in found]

    def edited(self, edit):
        lines = self.text.split("\n")
        for change in sorted(edit.changes[self.uri], key=lambda change: change.range.start, reverse=True):
            start, end = change.range.start, change.range.end
            lines[start.line] = (
                lines[start.line][: start.character] + change.new_text + lines[end.line][end.character :]
            )
        return "\n".join(lines)


WHOLE = types.Range(types.Position(0, 0), types.Position(99, 0))


@pytest.fixture
def editor(monkeypatch):
    monkeypatch.setattr(live_checks, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(live_checks, "SLOW_SECONDS", float("inf"))
    opened = Editor()
    assert opened.check(KERNEL) == []
    yield opened
    opened.loop.close()


def test_a_race_has_both_places_and_a_fix_that_mends_it(editor):
    (race,) = editor.check(RACY)
    assert (race.code, race.range.start.line) == ("race", 10)
    assert [other.location.range.start.line for other in race.related_information] == [9]
    (fix,) = editor.ask("codeAction", types.CodeActionParams, range=WHOLE, context=types.CodeActionContext([]))
    assert codes(editor.edited(fix.edit)) == []


def test_columns_count_the_clients_code_units(editor):
    (fault,) = editor.check('print "𝔸𝔸", nowhere\n')
    assert fault.range.start == editor.place("|nowhere")


def test_the_result_for_an_outdated_text_is_not_shown(editor):
    async def type_again_as_the_check_ends():
        editor.open(RACY)
        for thread in threading.enumerate():
            if thread.name == live_checks.THREAD_NAME:
                thread.join()
        editor.open(KERNEL)
        return await editor.published.get()

    assert editor.loop.run_until_complete(type_again_as_the_check_ends()).diagnostics == []


def test_hover_gives_values_places_and_pages(editor):
    assert editor.hover("f32[RO|WS").strip() == "ROWS = 8"
    assert "2 KiB" in editor.hover(".tile |t") and "0x0100..0x0900" in editor.hover(".tile |t")
    assert "in f32[8, 64]" in editor.hover("tload |x")
    assert "dst = tadd" in editor.hover("ta|dd")


def test_definition_leads_to_a_declaration_or_between_a_set_and_its_wait(editor):
    assert editor.definition_lines("tstore dou|bled") == [10]
    assert editor.definition_lines("set_|flag V") == [12]
    assert editor.definition_lines("wait_|flag MTE2") == [8]


def test_rename_changes_every_use_and_nothing_else(editor):
    assert editor.rename("const RO|WS", "HEIGHT") == KERNEL.replace("ROWS", "HEIGHT")


@pytest.mark.parametrize("name", ["x", "for", "2x", ""])
def test_a_rename_that_would_change_the_meaning_is_refused(editor, name):
    with pytest.raises(JsonRpcException):
        editor.rename(".tile |t", name)


def test_rename_reaches_a_branch_that_is_not_taken(editor):
    text = ".const N = 1\nif N > 5 {\n    print N\n}\n.macro unused() {\n    print N  # N\n}\n"
    editor.check(text)
    assert editor.rename("const |N", "COUNT") == text.replace(" N", " COUNT").replace("# COUNT", "# N")


def test_outline_hints_and_completion(editor):
    assert [entry.name for entry in editor.ask("documentSymbol", types.DocumentSymbolParams)] == [
        "ROWS",
        "x",
        "y",
        "t",
        "doubled",
    ]
    (hint,) = editor.ask("inlayHint", types.InlayHintParams, range=WHOLE)
    assert (hint.position, hint.label) == (editor.place("doubled|"), ": vec f32[8, 64]")
    editor.check(KERNEL + "tstore dou")
    offers = {
        item.label: item for item in editor.ask("completion", types.CompletionParams, position=types.Position(13, 10))
    }
    assert offers["doubled"].text_edit.range.start.character == 7 and "tmatmul" in offers


def test_ir_has_diagnostics_and_names(editor):
    text = 'module attributes {pto.target_arch = "a3"} {\n  func.func @f() {\n    %c1 = arith.constant 1 : index\n    %s = arith.addi %c1, %c1 : index\n    return\n  }\n}\n'
    assert editor.check(text) == []
    assert editor.rename("addi %c|1", "one") == text.replace("%c1", "%one")
    assert [found.code for found in editor.check(text.replace("%c1, %c1", "%c1, %c2"))] == ["name"]


def test_cpp_that_is_no_kernel_is_left_alone(editor):
    assert editor.check("int main() { return nonsense; }\n", "file:///kernels/main.cpp") == []
