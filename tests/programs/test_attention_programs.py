"""The attention programs against attention written out in full, with no blocks and no compressed tables."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import PROGRAMS, cli

import ptoasm

# Small blocks reach every kind of edge at small sizes.
SMALL_BLOCKS = {"BLOCK_Q": 16, "BLOCK_K": 32}
KINDS = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 2), (2, 3), (3, 2), (3, 3), (9, 0)]
few = settings(max_examples=settings().max_examples // 15)


def run(name, defines, **inputs):
    result = ptoasm.load(PROGRAMS / f"{name}.pto", defines).run(jobs=1, **inputs)
    assert [found.message for found in result.diagnostics if found.severity != "note"] == []
    return result["out"]


def refusal(name, defines, **inputs):
    with pytest.raises(ptoasm.PtoError) as failure:
        run(name, defines, **inputs)
    first = failure.value.diagnostics[0]
    assert first.code == "assert"
    return first.message


def assert_close(got, expected):
    assert np.abs(got - expected).max() <= 2e-3 * np.abs(expected).max()


def halves(rng, *shape):
    return rng.standard_normal(shape).astype(np.float16)


def attention(q, k, v, defines, pse=0, slopes=0, scale=1):
    """The last three axes are heads, tokens and D."""
    k, v = (np.repeat(x, defines.get("G", 1), axis=-3).astype(float) for x in (k, v))
    s = q.astype(float) @ k.swapaxes(-1, -2)
    i, j = np.indices(s.shape[-2:])
    distance = abs(j + defines.get("KV_START", 0) - i - defines.get("Q_START", 0))
    slopes = np.asarray(slopes, float)[..., None, None]
    s = {
        0: lambda: scale * s + pse,
        1: lambda: scale * (s + pse),
        2: lambda: scale * s - slopes * distance,
        3: lambda: scale * s - slopes * distance**0.5,
        9: lambda: scale * s,
    }[defines.get("PSE_TYPE", 9)]()
    if defines.get("CAUSAL"):
        s[..., j > i] = -np.inf
    p = np.exp(s - s.max(-1, keepdims=True))
    return p / p.sum(-1, keepdims=True) @ v


def check_online(defines, spread=1):
    rng = np.random.default_rng(0)
    B, H, S, D = (defines[name] for name in "BHSD")
    q, k, v = halves(rng, 3, B, S, H, D)
    q *= spread
    got = run("flash_attn_online", defines, **{n: x.reshape(B * S, H * D) for n, x in zip("qkv", (q, k, v))})
    assert_close(got.reshape(q.shape).swapaxes(1, 2), attention(*(x.swapaxes(1, 2) for x in (q, k, v)), {}))


@pytest.mark.parametrize(("H", "S", "D"), [(7, 7, 16), (1, 1, 128), (1, 1111, 32), (2, 257, 128)])
def test_online_ragged(H, S, D):
    check_online({"B": 1, "H": H, "S": S, "D": D})


@few
@given(st.integers(1, 2), st.integers(1, 3), st.integers(1, 70), st.integers(1, 8))
def test_online_at_random_sizes(B, H, S, boxes):
    check_online({"B": B, "H": H, "S": S, "D": 16 * boxes, **SMALL_BLOCKS})


def test_online_large_scores():
    check_online({"B": 1, "H": 1, "S": 300, "D": 64}, spread=30)


def pse_inputs(defines):
    rng = np.random.default_rng(1)
    B, N2, S1, S2, D = (defines[name] for name in ("B", "N2", "S1", "S2", "D"))
    H, layout = N2 * defines["G"], defines.get("PSE_LAYOUT", 0)
    return {
        "q": halves(rng, B, H, S1, D),
        "k": halves(rng, B, N2, S2, D),
        "v": halves(rng, B, N2, S2, D),
        "pse": halves(rng, defines.get("PSE_B", B), H, 1 if layout == 1 else S1, S2),
        "slopes": rng.random((B if layout == 2 else 1, H), np.float32),
        "scale": 0.25,
    }


def check_pse(defines):
    inputs = pse_inputs(defines)
    assert_close(run("pse_attn", defines, **inputs), attention(defines=defines, **inputs))


ONE_HEAD = {"B": 1, "N2": 1, "G": 1, "D": 16, "PSE_TYPE": 0}


@pytest.mark.parametrize(("kind", "layout"), KINDS)
def test_pse_switches(kind, layout):
    # The packed program's test masks the other kinds.
    causal = 1 - (kind + layout) % 2
    sizes = {"B": 2, "N2": 1, "G": 1 + causal, "S1": 133, "S2": 259, "D": 16, "Q_START": 70, "KV_START": 3}
    check_pse({**sizes, "PSE_TYPE": kind, "PSE_LAYOUT": layout, "CAUSAL": causal, "PSE_B": 1 + causal})


@few
@given(st.sampled_from(KINDS), st.tuples(*[st.integers(1, 40)] * 4), st.tuples(*[st.integers(1, 2)] * 3), st.booleans())
def test_pse_at_random_sizes(kind, lengths, counts, causal):
    names = ("PSE_TYPE", "PSE_LAYOUT", "S1", "S2", "Q_START", "KV_START", "B", "N2", "G", "CAUSAL")
    check_pse({**dict(zip(names, (*kind, *lengths, *counts, int(causal)))), "D": 16, **SMALL_BLOCKS})


@pytest.mark.parametrize(("kind", "start"), [(2, "Q_START"), (2, "KV_START"), (3, "Q_START")])
def test_pse_far_into_a_sequence(kind, start):
    check_pse({**ONE_HEAD, "S1": 20, "S2": 50, "PSE_TYPE": kind, "PSE_LAYOUT": 3, start: 3_000_000})


def diagonal_bias(batches, heads, rows, cols):
    """The last `rows` rows of a bias that depends on i - j alone. What the causal mask hides is NaN."""
    by_distance = halves(np.random.default_rng(2), 2000, batches, heads).transpose(1, 2, 0)
    distance = np.arange(cols - rows, cols)[:, None] - np.arange(cols)
    return np.where(distance >= 0, by_distance[..., distance], np.float16(np.nan))


@pytest.mark.parametrize(("length", "rows", "kind"), [(128, 128, 0), (384, 128, 1), (421, 256, 0)])
def test_pse_compressed_alibi(length, rows, kind):
    defines = {**ONE_HEAD, "B": 2, "S1": length, "S2": length, "CAUSAL": 1, "ALIBI_ROWS": rows, "PSE_TYPE": kind}
    inputs = {**pse_inputs(defines), "pse": diagonal_bias(2, 1, length, length)}
    got = run("pse_attn", defines, **{**inputs, "pse": inputs["pse"][:, :, -rows:]})
    assert_close(got, attention(defines=defines, **inputs))


def test_causal_mask_skips_the_blocks_above_the_diagonal():
    defines = {**ONE_HEAD, "S1": 128, "S2": 600, "CAUSAL": 1}
    inputs = pse_inputs(defines)
    expected = attention(defines=defines, **inputs)
    # Masking alone would not do: 0 * NaN is NaN.
    inputs["v"][:, :, 128:] = np.nan
    assert_close(run("pse_attn", defines, **inputs), expected)


def test_bias_that_masks_whole_blocks_and_rows():
    defines = {**ONE_HEAD, "S1": 9, "S2": 600}
    inputs = pse_inputs(defines)
    inputs["pse"][..., :256] = inputs["pse"][..., 512:] = -np.inf
    expected = attention(defines=defines, **inputs)
    inputs["pse"][:, :, 4], expected[:, :, 4] = -np.inf, 0
    assert_close(run("pse_attn", defines, **inputs), expected)


def check_packed(q_lens, kv_lens, switches):
    rng = np.random.default_rng(3)
    defines = {"B": len(q_lens), "N2": 2, "G": 2, "D": 16, "T1": sum(q_lens) + 3, "T2": sum(kv_lens) + 1, **switches}
    layout, batches, table_rows = defines["PSE_LAYOUT"], defines.get("PSE_B", len(q_lens)), defines.get("ALIBI_ROWS")
    q, k, v = halves(rng, defines["T1"], 4, 16), *halves(rng, 2, defines["T2"], 2, 16)
    slopes = rng.random((len(q_lens) if layout == 2 else 1, 4), np.float32)
    if table_rows:
        pse = diagonal_bias(batches, 4, table_rows, defines["ALIBI_COLS"])
        biases = [diagonal_bias(batches, 4, n, n)[b % batches] for b, n in enumerate(q_lens)]
    else:
        biases = [halves(rng, 4, 1 if layout == 1 else m, n) for m, n in zip(q_lens[:batches], kv_lens)]
        pse = np.concatenate([bias.ravel() for bias in biases])
    expected = np.zeros(q.shape)
    for b in np.flatnonzero(q_lens):
        rows, keys = (slice(sum(lens[:b]), sum(lens[: b + 1])) for lens in (q_lens, kv_lens))
        heads = (x.swapaxes(0, 1) for x in (q[rows], k[keys], v[keys]))
        own = attention(*heads, defines, biases[b % len(biases)], slopes[b % len(slopes)], 16**-0.5)
        expected[rows] = own.swapaxes(0, 1)
    lens = {"q_lens": np.int32(q_lens), "kv_lens": np.int32(kv_lens)}
    assert_close(run("pse_attn_varlen", defines, q=q, k=k, v=v, pse=pse, slopes=slopes, **lens), expected)


@pytest.mark.parametrize(("kind", "layout"), KINDS)
def test_packed_switches(kind, layout):
    switches = {"PSE_TYPE": kind, "PSE_LAYOUT": layout, "CAUSAL": (kind + layout) % 2, "KV_START": 5}
    check_packed([7, 0, 130], [261, 4, 99], switches)


@few
@given(st.sampled_from(KINDS), st.lists(st.tuples(st.integers(1, 20), st.integers(1, 70)), min_size=1, max_size=3))
def test_packed_at_random_sizes(kind, lengths):
    check_packed(*zip(*lengths), {"PSE_TYPE": kind[0], "PSE_LAYOUT": kind[1], **SMALL_BLOCKS})


def test_packed_sequences_share_a_bias():
    check_packed([9, 9], [21, 21], {"PSE_TYPE": 0, "PSE_LAYOUT": 0, "PSE_B": 1})


@pytest.mark.parametrize(("rows", "cols", "batches"), [(128, 400, 1), (128, 391, 2), (512, 391, 2)])
def test_packed_compressed_alibi(rows, cols, batches):
    switches = {"PSE_TYPE": 0, "PSE_LAYOUT": 0, "CAUSAL": 1, "ALIBI_ROWS": rows, "ALIBI_COLS": cols, "PSE_B": batches}
    check_packed([391, 7], [391, 7], switches)


ALIBI = {"CAUSAL": 1, "ALIBI_ROWS": 128}


@pytest.mark.parametrize(
    ("name", "defines", "reason"),
    [
        ("flash_attn_online", {"D": 24}, "multiple of 16"),
        ("flash_attn_online", {"D": 144}, "up to 128"),
        ("flash_attn_online", {"S": 0}, "positive"),
        ("flash_attn_online", {"BLOCK_K": 40}, "boxes"),
        ("pse_attn", {"H": 3}, "follows from"),
        ("pse_attn", {"PSE_TYPE": 4}, "PSE_TYPE must be"),
        ("pse_attn", {"PSE_TYPE": 9, "PSE_LAYOUT": 4}, "PSE_LAYOUT must be"),
        ("pse_attn", {"PSE_LAYOUT": 2}, "must be 0 or 1"),
        ("pse_attn", {"PSE_TYPE": 2}, "must be 2 or 3"),
        ("pse_attn", {"PSE_B": 3}, "PSE_B"),
        ("pse_attn", {"CAUSAL": 2}, "CAUSAL"),
        ("pse_attn", {"Q_START": 1 << 30}, "apart"),
        ("pse_attn", {"ALIBI_ROWS": 128}, "CAUSAL = 1"),
        ("pse_attn", {**ALIBI, "S2": 256}, "S1 = S2"),
        ("pse_attn", {**ALIBI, "ALIBI_ROWS": 100}, "multiple"),
        ("pse_attn", {**ALIBI, "ALIBI_ROWS": 256}, "cannot be more"),
        ("pse_attn", {**ALIBI, "PSE_TYPE": 9}, "compresses a matrix"),
        ("pse_attn_varlen", {**ALIBI, "PSE_LAYOUT": 1}, "compresses a matrix"),
    ],
)
def test_senseless_constants_are_refused(name, defines, reason):
    assert reason in refusal(name, defines)


@pytest.mark.parametrize(
    ("q_lens", "kv_lens", "defines", "reason"),
    [
        ([2, -1], [2, 2], {}, "negative"),
        ([5, 4], [2, 2], {}, "more than T1"),
        ([2, 2], [8, 1], {}, "more than T2"),
        ([2, 2], [2, 0], {}, "needs a key"),
        ([2, 3], [2, 2], {"PSE_B": 1}, "equal lengths"),
        ([2, 3], [2, 2], ALIBI, "as many queries as keys"),
        ([2, 5], [2, 5], {**ALIBI, "ALIBI_COLS": 4}, "longer than the table"),
    ],
)
def test_senseless_lengths_are_refused(q_lens, kv_lens, defines, reason):
    lens = {"q_lens": np.int32(q_lens), "kv_lens": np.int32(kv_lens)}
    assert reason in refusal("pse_attn_varlen", {"B": 2, "T1": 8, **defines}, **lens)


@pytest.mark.parametrize(
    ("name", "defines"),
    [
        ("flash_attn_online", "B=2 S=130"),
        ("pse_attn", ""),
        ("pse_attn", "S1=9 S2=20 PSE_TYPE=1 PSE_LAYOUT=1 PSE_B=1"),
        ("pse_attn", "S1=9 S2=20 PSE_TYPE=3 PSE_LAYOUT=2 Q_START=9"),
        ("pse_attn", "B=1 N2=1 G=1 D=16 S1=421 S2=421 CAUSAL=1 ALIBI_ROWS=256"),
        ("pse_attn_varlen", ""),
    ],
)
def test_bundled_reference_matches(name, defines):
    options = [f"-D{define}" for define in defines.split()]
    done = cli("run", PROGRAMS / f"{name}.pto", *options, "--golden", PROGRAMS / "golden" / f"{name}.py")
    assert (done.exit_code, "match:" in done.stdout, "warning" in done.stdout) == (0, True, False), done.output


@pytest.mark.parametrize("defines", ["", "PSE_LAYOUT=1", "PSE_TYPE=2 PSE_LAYOUT=2", "CAUSAL=1 ALIBI_ROWS=128"])
def test_packed_reference_matches_at_given_lengths(tmp_path, defines):
    np.savez(tmp_path / "lens.npz", q_lens=np.int32([9, 0, 400]), kv_lens=np.int32([9, 0, 400]))
    options = [
        "-DN2=1",
        "-DD=16",
        "--jobs=1",
        *(f"-D{define}" for define in defines.split()),
        "--in",
        tmp_path / "lens.npz",
    ]
    done = cli("run", PROGRAMS / "pse_attn_varlen.pto", *options, "--golden", PROGRAMS / "golden/pse_attn_varlen.py")
    assert (done.exit_code, "match:" in done.stdout) == (0, True), done.output


@pytest.mark.parametrize("cores", [1, 17])
@pytest.mark.parametrize(("name", "size"), [("flash_attn_online", "S"), ("pse_attn", "S1"), ("pse_attn_varlen", "T1")])
def test_any_number_of_cores(name, size, cores):
    golden = PROGRAMS / "golden" / f"{name}.py"
    done = cli("run", PROGRAMS / f"{name}.pto", f"-D{size}=130", "-DD=16", "--cores", cores, "--golden", golden)
    assert (done.exit_code, "match:" in done.stdout) == (0, True), done.output


@pytest.mark.parametrize("name", ["flash_attn_online", "pse_attn", "pse_attn_varlen"])
def test_checks_with_no_warning(name):
    done = cli("check", PROGRAMS / f"{name}.pto")
    assert (done.exit_code, "warning" in done.output) == (0, False), done.output


def test_inserted_flags_and_written_signals_leave_no_race(tmp_path):
    defines = ["B=1", "N2=1", "G=1", "S1=257", "S2=600", "PSE_TYPE=3", "PSE_LAYOUT=3", "CAUSAL=1"]
    cli("asm", PROGRAMS / "pse_attn.pto", *(f"-D{define}" for define in defines), "--cores=1", "-o", tmp_path / "k.pto")
    done = cli("check", tmp_path / "k.pto")
    assert (done.exit_code, "warning" in done.output, "flags checked" in done.output) == (0, False, True), done.output


PIPELINE = (PROGRAMS / "lib" / "attention.pto").read_text().splitlines()


@pytest.mark.parametrize("signal", ["SCORES", "PROBS", "PRODUCT"])
def test_each_signal_is_needed(tmp_path, signal):
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    kept = [line for line in PIPELINE if not ("_signal" in line and line.endswith(signal))]
    (tmp_path / "lib" / "attention.pto").write_text("\n".join(kept))
    done = cli("check", tmp_path / "flash_attn_online.pto", "-DS=600", "-DH=1")
    assert done.exit_code == 1 and "race]" in done.output, done.output
