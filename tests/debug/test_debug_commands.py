"""The debugger's commands, piped in."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.debugging import FLAGS, HALVES, IR, MEETING, ROWS, STEERED, Talk
from support.kernels import cli

from ptoasm.cli.debug.commands import COMMANDS

X = np.arange(128, dtype=np.float32).reshape(8, 16)
IOTA = ("--in", "x=iota")


@pytest.fixture
def talk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(Talk, tmp_path)


def lines(said):
    """The line that each command stopped at."""
    return [int(answer.split("=>")[1].split()[0]) if "=>" in answer else None for answer in said.answers]


def test_step_enters_loops_and_macros_and_enter_repeats(talk):
    said = talk(ROWS, "s; ; ; ; ; step 2; back; ; restart")
    assert lines(said) == [8, 9, 10, 4, 5, 9, 11, 5, 7]
    assert "pipe V, i = 0" in said[3] and "called from line 10: scale(part, factor)" in said[3]
    assert "pipe MTE2, i = 2" in said[5]


def test_next_finish_and_until(talk):
    assert lines(talk(ROWS, "n; n; restart; until 10; next; until 5; finish; finish; finish")) == [
        8,
        13,
        7,
        10,
        11,
        5,
        11,
        13,
        None,
    ]


def test_next_n_goes_on_past_what_the_kernel_prints(talk):
    said = talk(".tile t : vec f32[1, 8]\nt = texpands 4\ntprint t\nlet a = 1\nlet b = 2", "next 3; back 2; c")
    assert said[0].startswith("t at line 3 min 4") and lines(said)[0] == 5 and said[2].count("t at line 3") == 1


def test_a_stop_shows_the_tile_just_written_with_its_changes_marked(talk):
    text = ".tile t : vec f32[2, 8]\nt = texpands 5\nlet t[1, 2] = 7\nlet n = 1"
    said = talk(text, "s; s; diff t; s; diff t")
    assert "16 of 16 changed" in said[0]
    assert "1 of 16 changed" in said[1] and "1 5 5 7* 5" in said[1]
    assert "before:" in said[2] and "1 5 5 5* 5" in said[2]
    assert said[4] == "the last step did not write `t`"


def test_a_breakpoint_stops_before_its_line_if_its_condition_holds(talk):
    said = talk(ROWS, "b 11 if i >= 4 and max(part) > 0; c; p y[4, 0]; c; p y[4, 0]; info break; delete 1; rc", *IOTA)
    assert "i = 4" in said[1] and said[2] == "y[4, 0] = 0" and said[4] == "y[4, 0] = 129"
    assert "hit 2 times" in said[5] and "back at the start" in said[7]


def test_breakpoints_by_mnemonic_macro_and_first_line(talk):
    assert lines(talk(ROWS, "b 7; b scale; b pto.TADDS; c; c; c; c"))[3:] == [7, 10, 5, 10]


def test_watch_goes_by_elements_in_both_directions(talk):
    said = talk(ROWS, "watch y[5, 3]; c; p y[5, 3]; c; rc; p y[5, 3]; d; watch part[0, 0]; rc; rc", *IOTA)
    assert "written by `tstore` at line 11, on pipe MTE3 (i = 4)" in said[1] and "wrote y[4:6, 0:16]" in said[1]
    assert said[2] == f"y[5, 3] = {X[5, 3] * 2 + 1:g}" and "has ended" in said[3]
    assert said[5] == "y[5, 3] = 0" and lines(said)[4:] == [11, None, None, None, 5, 4]


ALIASED = """\
.tile a : vec f32[4, 8]
.tile b : vec f32[2, 8]
tassign a, 0
tassign b, 64
a = texpands 1
b = texpands 2
let n = 0
"""


def test_who_and_watch_see_writes_under_another_name(talk):
    said = talk(
        ALIASED, "watch a[1, 0]; watch a[3, 0]; c; c; who a[1, 7]; who a[2, 0]; info memory; p a[2, 0]; x ub 64 f32 1"
    )
    assert "watch 1" in said[2] and "watch 1" not in said[3] and "`texpands` at line 6" in said[3]
    assert "by `texpands` at line 5, on pipe V" in said[4]
    assert "as `b` by `texpands` at line 6" in said[5] and "own value was written by `texpands` at line 5" in said[5]
    assert "0x00000..0x00040 64 B a" in said[6] and "0x00040..0x00080 64 B b" in said[6]
    assert "= 1" in said[7] and "reused for `b`" in said[7] and said[8] == "0x00040: 2 b[0, 0]"


def test_x_dumps_fractal_order(talk):
    said = talk(
        ".arch a3\n.arg x : in f16[16, 32]\nm = tload x : mat f16[16, 32]",
        "c; x l1 m f16 512; x mat 2 2; x x 8 f16 2",
        *IOTA,
    )
    dumped = [float(word) for row in said.raw[1].splitlines() for word in row.split(":")[1].split("m[")[0].split()]
    assert dumped == np.arange(512).reshape(16, 2, 16).swapaxes(0, 1).ravel().tolist()
    assert said[2].startswith("0x00002: 00 3c") and said[3] == "0x00008: 4 5"


def test_catch_nan_stops_at_the_maker_and_not_at_those_that_pass_it_on(talk):
    text = ".arg x : in f32[8, 16]\nt = tload x\ne = texp t\nf = tadd e, e\ng = tsub f, f\nlet n = 0"
    said = talk(text, "catch nan; c; c; rc", *IOTA)
    assert "`texp` at line 3" in said[1] and "the first of 39 is e[5, 9] = inf" in said[1] and "has ended" in said[2]
    assert lines(said)[3] == 3


def test_catch_nan_lets_a_mask_be_but_not_a_row_that_is_all_masked(talk):
    said = talk(".tile m : vec f32[1, 8]\nm = texpands -inf\nn = tadds m, 1\nd = tsub n, m", "catch nan; c")
    assert "`tsub` at line 4" in said[1] and "= nan" in said[1]


def test_catch_nan_tells_of_a_nan_in_an_input(talk):
    np.save("x.npy", np.where(X == 3, np.nan, X))
    said = talk(ROWS, "catch nan; c", "--in", "x=x.npy")
    assert "`x` already holds NaN" in said[0] and "has ended" in said[1]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("-7 / 2 + factor", -1),
        ("1 / 4.0", 0.25),
        ("t[1, 2]", X[1, 2]),
        ("by * i + block_num", 1),
        ("sum(x[2:4, :] * 2)", X[2:4].sum() * 2),
        ("count(part > 20 and part < 25)", 4),
        ("max(1, x[-1, -1], 3)", 127),
        ("sizeof(t) + valid_rows(part)", 130),
        ("any(isnan(part))", "false"),
    ],
)
def test_print(talk, expression, value):
    printed = talk(ROWS, f"until 4; p {expression}", *IOTA)[1].rpartition(" = ")[2]
    assert printed == value or float(printed) == value


def test_display_heat_list_where_and_info(talk):
    said = talk(ROWS, "display i; until 5; where; info locals; info tiles; heat x; undisplay; s; list 2", *IOTA)
    assert "`i` has no value yet" in said[0] and said[1].endswith("1: i = 0") and "1: i" not in said[7]
    assert "i = 0 in the loop at line 8" in said[2] and "called from line 10" in said[2]
    assert "factor = 2" in said[3] and "t stands for part" in said[3]
    assert "part vec f32[2,16] 0x00000 min 0, max 62" in said[4]
    assert said.raw[5].splitlines()[1].startswith("  |  ") and said.raw[5].splitlines()[8].endswith("@|")
    assert said[8].startswith("1 | .arg x") and "7 | let factor" in said[8]


def test_set_changes_the_run_and_back_undoes_it(talk):
    np.save("x.npy", X)
    commands = (
        "until 4; set by = 10; set t[0, 1] = -1; set x[7, :] = 0; who t[0, 1]; c; save y set.npy; rc; c; save y y.bin"
    )
    said = talk(ROWS, commands, "--in", "x=x.npy")
    changed = X.copy()
    changed[0, 1], changed[7] = -1, 0
    assert np.array_equal(np.load("set.npy"), changed * 10 + 1)
    assert "by `set`" in said[4] and "undone: set by = 10" in said[7]
    assert np.array_equal(np.fromfile("y.bin", np.float32), (X * 2 + 1).ravel()) and np.array_equal(np.load("x.npy"), X)


def test_set_moves_a_loop_on(talk):
    said = talk(ROWS, "until 9; set i = 3; set i = 4; c; p count(y[0:4]); p count(y[4:8])", *IOTA)
    assert "counts 0 .. 8 step 2" in said[1] and said[4].endswith("= 0") and said[5].endswith("= 64")


def test_a_fault_that_a_set_causes_stops_and_goes_with_it(talk):
    text = ".tile a : vec f32[1, 8]\nlet fill = 1\nif fill {\n a = texpands 1\n}\nb = tneg a"
    said = talk(text, "s; set fill = 0; c; restart; c")
    assert "error[uninit]" in said[2] and lines(said)[2] == 6 and "error" not in said[4] and said.status == 0


FAULTS = {
    "race": (FLAGS.replace("    wait_flag V, MTE3, 0\n", "").replace("    set_flag V, MTE3, 0\n", ""), 14),
    "bounds": (ROWS.replace("y[i, 0]", "y[i + 1, 0]"), 11),
    "value": (ROWS.replace("part, factor", "part, 8 / (i - 4)"), 4),
    "dtype": (".tile a : vec f32[1, 16]\n.tile b : vec f16[1, 16]\na = texpands 1\nb = texpands 1\na = tadd a, b", 5),
    "uninit": (STEERED.replace("t = texpands 1\n", "let m = 0\n"), 5),
    "core-race": (MEETING.replace("syncall", "let n = 0"), 5),
    "assert": ("let n = 1\nassert n == 2\nlet n = 3", 2),
    "deadlock": ("let n = 1\nwait_flag V, S, 0\nlet n = 3", 2),
}


@pytest.mark.parametrize("code", FAULTS)
def test_a_fault_stops_before_its_line_in_both_directions(talk, code):
    text, line = FAULTS[code]
    said = talk(text, "c; info tiles; restart; c; s; rc")
    assert f"error[{code}]" in said[0] and lines(said)[0] == line and said.status == 1
    assert said[3] == said[0] and said[5].endswith(said[0].partition(" step ")[2])


def test_a_fault_in_a_declaration_shows_at_once(talk):
    said = talk(".arch a3\n.tile a : vec f32[512, 512]\na = texpands 1", "s; p a[0, 0]")
    assert "error[capacity]" in said.greeting and said[1] == "a[0, 0] = 1" and said.status == 1


def test_an_endless_loop_stops_at_the_limit(talk):
    said = talk("let n = 0\nwhile n >= 0 {\n let n = n + 1\n}", "c; p n > 10; c", "--max-steps", "10000")
    assert "error[limit]" in said[0] and said[1].endswith("true") and "has ended" in said[2]


def test_cause_goes_to_a_race_that_only_the_end_shows(talk):
    said = talk(".cores 2\n" + STEERED, "c; cause")
    assert "error[core-race]" in said[0] and "core 1, line 8" in said[1] and said.status == 1


def test_a_mismatch_names_its_store_and_cause_goes_back_to_it(talk):
    wanted = X * 2 + 1
    wanted[[3, 7], 5] = 0
    np.save("y.npy", wanted)
    said = talk(ROWS, "c; cause; p y[3, 5]; c; rc", *IOTA, "--expect", "y=y.npy")
    assert "error[mismatch]: 2 of" in said[0] and said.status == 1
    assert "`y[3, 5]` was written by `tstore` at line 11, on pipe MTE3 (i = 2)" in said[0]
    assert "line 11, pipe MTE3, i = 2" in said[1] and said[2] == "y[3, 5] = 0" and said[4] == said[1]


def test_a_mismatch_in_a_buffer_without_a_shape_is_found_by_its_place_in_memory(talk):
    text = ".arg y : out f32[?]\n.view m : f32[2, 8] = y\n.tile t : vec f32[1, 8]\nt = texpands 1\ntstore t, m[0, 0]\ntstore t, m[1, 0]"
    np.save("y.npy", np.where(np.arange(16) == 9, 0, 1).astype(np.float32).reshape(4, 4))
    assert "was written by `tstore` at line 6" in talk(text, "c", "--expect", "y=y.npy")[0]


def test_a_long_present_line_is_shown_whole(talk):
    line = "let total = " + " + ".join(map(str, range(40)))
    assert line in " ".join(talk(line, "quit").greeting.replace("|", "").split())


def test_pipes_and_flags_tell_who_waits_for_whom(talk):
    said = talk(FLAGS, "until 12; info pipes; info flags; until 15; info pipes")
    assert "V waits at line 9 (i = 0) for the flag MTE2 -> V, id 0; 2 queued behind that" in said[1]
    assert "MTE2 -> V, id 0: clear; V waits at line 9" in said[2] and "MTE3 -> MTE2, id 0: set at line 7" in said[2]
    assert "wrote b" in said[3] and "V last ran `tmuls` at line 10" in said[4] and "waits" not in said[4]


def test_breakpoints_hit_on_every_core_and_half(talk):
    said = talk(HALVES, "b tneg; c; c; c; c; c; core 1 vector 1; p negated[0, 0] == y[24, 0]; p block_idx")
    places = ["core 0 vector 0", "core 0 vector 1", "core 1 vector 0", "core 1 vector 1"]
    assert all(place in answer for place, answer in zip(places, said.answers[1:]))
    assert said[7].endswith("true") and said[8] == "block_idx = 1"


def test_core_looks_at_a_core_and_step_follows_it(talk):
    said = talk(MEETING, "until 5; core 2; p block_idx; s; core; core 3")
    assert "step 2: core 2" in said[1] and said[2] == "block_idx = 2" and "core 2, line" in said[3]
    assert "core 0: at line 6" in said[4] and "* core 2" in said[4] and "no core 3" in said[5]


def test_core_runs_up_to_a_later_core_and_back_to_one_that_was_let_go(talk):
    said = talk(
        ".cores 70\n.tile t : vec f32[1, 8]\nt = texpands block_idx", "core 5; core 2; p t[0, 0]; c; core 67; p t[0, 0]"
    )
    assert "core 5, line 3" in said[0] and said[2] == "t[0, 0] = 2" and said[5] == "t[0, 0] = 67"


def test_pto_ir(talk):
    said = talk(IR, "b tadd if %i == 2; c; p %t[1, 1]; p %0[1, 1]; who %0[0, 0]; c; p out[1, 1]", "--in", "in=iota")
    assert "called from line 14" in said[1] and said[2] == said[3] == "%0[1, 1] = 68"
    assert "`tadd` at line 4" in said[4] and "i = 1" in said[4] and said[6] == "out[1, 1] = 136"


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("contnue", "did you mean `continue`?"),
        ("p factr", "did you mean `factor`?"),
        ("b tmul", "did you mean `tmuls`?"),
        ("b 9 if j == 1", "`j` is not defined"),
        ("info pips", "did you mean `pipes`?"),
        ("b 99", "nothing runs at line 99"),
        ("p 1 +", "not an expression"),
        ("p 1 / 0", "division by zero"),
        ("p __import__(1)", "no function"),
        ("p x[8, 0]", "has shape [8, 16]"),
        ("p x + part", "do not fit"),
        ("set factor = 0.5", "not a value of index"),
        ("set part[0, 0] = x", "do not fit"),
        ("step 0", "at least 1"),
        ("x ub 1000000", "outside UB"),
        ("save y kernel.pto", "must end in"),
        ("watch x", "never writes `x`"),
        ("until", "write `until LINE`"),
    ],
)
def test_a_wrong_command_gets_one_line_and_changes_nothing(talk, command, answer):
    said = talk(ROWS, f"until 10; where; {command}; where; info break; p factor")
    assert answer in said[2] and said.raw[2].count("\n") == 1
    assert said[3] == said[1] and said[4] == "no breakpoints" and said[5] == "factor = 2" and said.status == 2


WORDS = (
    "part|x|y|t|by|i|[0, 1]|[1:, -1]|[|]|0|-1|2.5|99999999999999999999|=|<<|/|if|nan|ub|f16|max(x)|int(nan)|()|:|\x1b"
)


@given(
    st.lists(
        st.tuples(st.sampled_from(list(COMMANDS)), st.lists(st.sampled_from(WORDS.split("|")), max_size=4)), max_size=12
    )
)
def test_no_command_line_breaks_the_debugger(tmp_path_factory, commands):
    script = ";".join(" ".join([name, *words]) for name, words in commands)
    said = Talk(tmp_path_factory.mktemp("fuzz"), ROWS, f"until 5; {script}")
    assert said.status in (0, 2) and "\x1b" not in "".join(said.raw)


def test_help_covers_the_table_within_80_columns(talk):
    said = talk(ROWS, "help; help b")
    assert all(entry.synopsis in said[0] for entry in COMMANDS.values()) and "FILE:LINE" in said[1]
    assert max(map(len, said.raw[0].splitlines())) <= 80


def test_a_script_skips_comments_and_empty_lines_and_stops_at_quit(tmp_path):
    (tmp_path / "k.pto").write_text(ROWS)
    (tmp_path / "script").write_text("# a comment\nstep\n\nprint factor  # two\nquit\nstep\n")
    done = cli("debug", tmp_path / "k.pto", "-x", tmp_path / "script")
    assert done.exit_code == 0 and "\nfactor = 2\n" in done.stdout and "step 3" not in done.stdout
    assert cli("debug", tmp_path / "k.pto", "-x", tmp_path / "missing").exit_code == 2
