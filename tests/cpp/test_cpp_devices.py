"""C++ kernels on several devices, and convolution."""

import numpy as np
import pytest
from support.cpp import PRELUDE, findings, kernel, marked
from support.kernels import cli

import ptoasm

DEVICES = """
struct Context { uint64_t workspace, size; uint32_t rankId, rankNum; uint64_t window, windowsIn[64]; };
template <class T> T* at(Context* ctx, T* own, int rank) {
    return (T*)(ctx->windowsIn[rank] + ((uint64_t)own - ctx->windowsIn[ctx->rankId]));
}
using Row = GlobalTensor<float, Shape<1,1,1,1,64>, Stride<1,1,1,64,1>>;
__global__ void ring(float* x, float* inbox, int* ready, Context* ctx) {
    Tile<TileType::Vec, float, 1, 64> t; TASSIGN(t, 0);
    int next = (ctx->rankId + 1) % ctx->rankNum;
    Row from(x), to(at(ctx, inbox, next));
    comm::Signal theirs(at(ctx, ready, next)), mine(ready);
    comm::TPUT(to, from, t);
    pipe_barrier(PIPE_ALL); dsb(DSB_DDR);
    comm::TNOTIFY(theirs, 1, comm::NotifyOp::AtomicAdd);
    comm::TWAIT(mine, 1, comm::WaitCmp::GE);
    Row arrived(inbox); TLOAD(t, arrived); // early
}
__global__ void sum(float* x, float* y, Context* ctx) {
    Tile<TileType::Vec, float, 1, 32> t, u; TASSIGN(t, 0); TASSIGN(u, 256);
    Row all[8], result(y);
    for (int r = 0; r < ctx->rankNum; ++r) all[r] = Row(at(ctx, x, r));
    comm::ParallelGroup<Row> group(all, ctx->rankNum, ctx->rankId);
    comm::TREDUCE(group, result, t, u, comm::ReduceOp::Sum);
}
__global__ void gather(float* x, float* y, Context* ctx) {
    Tile<TileType::Vec, float, 1, 64> t; TASSIGN(t, 0);
    Row all[8], result(y);
    for (int r = 0; r < ctx->rankNum; ++r) all[r] = Row(at(ctx, x, r));
    comm::ParallelGroup<Row> group(all, ctx->rankNum, ctx->rankId);
    comm::TGATHER(group, result, t);
}
__global__ void later(float* x, float* y, uint8_t* work, Context* ctx) {
    Tile<TileType::Vec, uint8_t, 1, 256> t; TASSIGN(t, 0);
    comm::AsyncSession session; comm::AsyncEvent last;
    comm::BuildAsyncSession(t, work, session);
    for (int r = 0; r < ctx->rankNum; ++r) {
        Row from(at(ctx, x, r)), to(y + 64 * r);
        last = comm::TGET_ASYNC(to, from, session);
    }
    last.Wait(session);
}
"""
X = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)


@pytest.mark.parametrize(
    ("entry", "output", "expected"),
    [
        ("ring", "inbox", np.roll(X, 1, 0)),
        ("sum", "y", np.tile(X.sum(0), (3, 1))),
        ("gather", "y", np.tile(X.ravel(), (3, 1))),
        ("later", "y", np.tile(X.ravel(), (3, 1))),
    ],
)
def test_a_context_leads_to_the_peers(entry, output, expected):
    assert (kernel(DEVICES, entry=entry, ranks=3).run(x=X)[output].reshape(3, -1) == expected).all()


def test_a_notify_may_overtake_its_data():
    hasty = DEVICES.replace("pipe_barrier(PIPE_ALL); dsb(DSB_DDR);", "")
    assert ("core-race", "early") in marked(findings(hasty, entry="ring", ranks=2))


CONVOLUTION = """
__global__ void k(float* y, half* x, half* w, int height) {
    using Map = ConvTile<TileType::Mat, half, 8 * 4 * 32, Layout::NC1HWC0, ConvTileShape<1, 1, DYNAMIC, 4, 16>>;
    Map maps[2]; ConvTile<TileType::Mat, half, 9 * 512, Layout::FRACTAL_Z, ConvTileShape<9, 1, 16, 16>> weights;
    TileLeft<half, 16, 144> a; TileRight<half, 144, 16> b; TileAcc<float, 16, 16> c;
    TASSIGN(maps[0], 0); TASSIGN(maps[1], 0x400); TASSIGN(weights, 0x800); TASSIGN(a, 0); TASSIGN(b, 0); TASSIGN(c, 0);
    for (int i = 0; i < 2; ++i) {
        maps[i] = Map(height);
        maps[i].SetFmapH(height); maps[i].SetFmapW(4); maps[i].SetChannelSize(16);
        maps[i].SetFilterH(3); maps[i].SetFilterW(3);
        for (int side = 0; side < 4; ++side) maps[i].SetPadList(side, 1);
    }
    GlobalTensor<half, Shape<1, 1, DYNAMIC, 4, 16>, Stride<256, 256, 64, 16, 1>, Layout::NC1HWC0> gx(x, {height});
    GlobalTensor<half, Shape<1, 9, 1, 16, 16>, Stride<2304, 256, 256, 16, 1>, Layout::FRACTAL_Z> gw(w);
    Matrix<float, 16, 16> gy(y);
    TLOAD(maps[height / 4], gx); TLOAD(weights, gw); ORDER(MTE2, MTE1);
    TIMG2COL<decltype(a), Map, SetFmatrixMode::FMATRIX_A_AUTO>(a, maps[1]); TEXTRACT(b, weights, 0, 0); ORDER(MTE1, M);
    TMATMUL(c, a, b); ORDER(M, FIX); TSTORE(gy, c);
}
"""


def test_a_convolution_with_a_height_that_is_known_at_run_time(tmp_path):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((4, 4, 16), (3, 3, 16, 16)))
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    expected = sum(padded[i : i + 4, j : j + 4] @ w[i, j].T for i in range(3) for j in range(3))
    assert (kernel(CONVOLUTION).run(x=x, w=w, height=4)["y"].reshape(4, 4, 16) == expected).all()
    (tmp_path / "k.cpp").write_text(PRELUDE + CONVOLUTION)
    assembly = ptoasm.loads(cli("disasm", tmp_path / "k.cpp", "--arch", "a3").stdout)
    assert (assembly.run(x=x, w=w, height=4)["y"].reshape(4, 4, 16) == expected).all()
