"""The debugger gives names and scalar functions the meaning that they have in the kernel."""

from support.debugging import IR, Talk
from support.kernels import kernel

from ptoasm.text.assembly.read.arithmetic import ARITIES


def test_a_comment_does_not_rename_a_parameter(tmp_path):
    text = "# was: .macro twice(old)\n.macro twice(n) {\nlet k = 2 * n\nlet m = k\n}\ntwice(21)\n"
    talk = Talk(tmp_path, text, "step 2; print n; print old; print k")
    assert talk[1] == "n = 21" and "`old` is not defined" in talk[2] and talk[3] == "k = 42"


def test_names_are_those_that_the_line_sees(tmp_path):
    text = """\
        .arg x : in f32[1, 8]
        .const N = 1
        .macro inner(v) {
            .const N = 30
            let x = v + N
            let k = 7
            let done = k
        }
        .macro outer(v) {
            let k = 100
            inner(ceil_div(v,  # a comment, with a comma)
                           2) + k)
        }
        let k = 5
        outer(k)
        let last = k
    """
    talk = Talk(tmp_path, text, "until 6; print v; print N; print x; print k; step; print k; until 16; print k + N")
    assert talk.answers[1:5] == ["v = 103", "N = 30", "x = 133", "k = 5"]
    assert talk[6] == "k = 7" and talk[8] == "k + N = 6"


def test_a_counter_hides_a_variable_only_inside_its_loop(tmp_path):
    text = "let i = 9\nfor i in 3 .. 4 {\nlet a = i\n}\nlet b = i\n"
    talk = Talk(tmp_path, text, "until 3; print i; until 5; print i")
    assert (talk[1], talk[3]) == ("i = 3", "i = 9")


def test_constants_and_parameters_of_pto_ir(tmp_path):
    talk = Talk(tmp_path, IR, "print c3; until 4; print valid_rows(t); info locals")
    assert talk[0] == "c3 = 3" and talk[2] == "valid_rows(t) = 16" and "t stands for %0" in talk[3]


def test_scalar_functions_agree_with_the_kernel(tmp_path):
    calls = [f"{name}({', '.join(['a', 'b', 'b'][:arity])})" for name, arity in ARITIES.items()]
    calls = [call for call in calls if not call.startswith(("sqrt", "exp", "log"))]
    calls += ["align_up(-a, b)", "ui8(a)", "a / b", "a % b", "(a << 62) * b", "len(y)", "dim(y, 0)"]
    lines = [f"let y[{n}] = {call}" for n, call in enumerate(calls)]
    text = "\n".join([f".arg y : out i64[{len(calls)}]", ".arg a : i64 = -7", ".arg b : i64 = 2", *lines])
    talk = Talk(tmp_path, text, "; ".join(f"print int({call})" for call in calls))
    assert [int(answer.rpartition("= ")[2]) for answer in talk.answers] == kernel(text).run()["y"].tolist()
    assert talk[calls.index("ceil_div(a, b)")].endswith("= -3")
