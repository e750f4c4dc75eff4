"""Kernels for the debugger's tests, and ways to drive it."""

import textwrap

from support.kernels import cli

ROWS = """\
.arg x : in f32[8, 16]
.arg y : out f32[8, 16]
.macro scale(t, by) {
    t = tmuls t, by
    t = tadds t, 1
}
let factor = 2
for i in 0 .. 8 step 2 {
    part = tload x[i, 0] : vec f32[2, 16]
    scale(part, factor)
    tstore part, y[i, 0]
}
let done = 1
"""

# The wait on line 9 comes before its set, so V has a backlog for a while.
FLAGS = """\
.arch a3
.cores 2
.arg x : in f32[16, 16]
.arg y : inout f32[4, 16]
.tile a : vec f32[2, 16]
.tile b : vec f32[2, 16]
set_flag MTE3, MTE2, 0
for i in 0 .. 4 {
    wait_flag MTE2, V, 0
    b = tmuls a, i + 1
    set_flag V, MTE3, 0
    wait_flag MTE3, MTE2, 0
    a = tload x[8 * block_idx + 2 * i, 0]
    set_flag MTE2, V, 0
    wait_flag V, MTE3, 0
    tstore b, y[2 * block_idx, 0]
    set_flag MTE3, MTE2, 0
}
wait_flag MTE3, MTE2, 0
"""

HALVES = """\
.arch a5
.cores 2
.arg x : in f16[16, 16]
.arg y : out f32[32, 16]
.tile ring : vec f32[128, 16]
init_queue {to_vector = address(ring), slot_size = 1KiB}
section cube {
    m = tload x : mat f16[16, 16]
    a = tmov m : left f16[16, 16]
    b = tmov m : right f16[16, 16]
    product = tmatmul a, b
    tpush product {split = 1}
}
section vector {
    half = tpop {split = 1} : vec f32[8, 16]
    negated = tneg half
    tfree {split = 1}
    tstore negated, y[16 * block_idx + 8 * subblock_idx, 0]
}
"""

# It steers by a value that it computes, so no rehearsal can stand in for the checker.
STEERED = """\
.arg y : out f32[8, 16]
.tile t : vec f32[1, 16]
t = texpands 1
let n = 0
while t[0, 0] < 40 {
    t = tmuls t, 3
    tstore t, y[n, 0]
    let n = n + 1
}
"""

MEETING = """\
.cores 3
.arg y : out f32[6, 16]
.tile t : vec f32[1, 16]
t = texpands block_idx + 1
tstore t, y[block_idx, 0]
syncall
t = tload y[(block_idx + 1) % 3, 0]
tstore t, y[3 + block_idx, 0]
"""

IR = """\
!view = !pto.partition_tensor_view<16x16xf32>
!tile = !pto.tile_buf<vec, 16x16xf32>
func.func private @double(%t: !tile) {
  pto.tadd ins(%t, %t : !tile, !tile) outs(%t : !tile)
  return
}
func.func @twice(%in: !view, %out: !view) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %0 = pto.alloc_tile : !tile
  pto.tload ins(%in : !view) outs(%0 : !tile)
  scf.for %i = %c0 to %c3 step %c1 {
    func.call @double(%0) : (!tile) -> ()
  }
  pto.tstore ins(%0 : !tile) outs(%out : !view)
  return
}
"""


class Talk:
    """What the debugger answered: `talk[n]` to the n-th command, with its wrapping undone."""

    def __init__(self, folder, text, commands, *options):
        path = folder / "kernel.pto"
        path.write_text(textwrap.dedent(text))
        done = cli("debug", path, *options, stdin="".join(f"{line.strip()}\n" for line in commands.split(";")))
        self.status = done.exit_code
        self.greeting, *parts = done.stdout.split("(pto)")
        self.raw = [part.partition("\n")[2] for part in parts]
        self.answers = [" ".join(part.split()) for part in self.raw]

    def __getitem__(self, number):
        return self.answers[number]
