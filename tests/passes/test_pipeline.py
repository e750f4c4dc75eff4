"""Passes return new programs and leave their arguments as they were."""

from dataclasses import fields

from support.kernels import source

from ptoasm.passes import pipeline
from ptoasm.program.traversal import walk
from ptoasm.text.reading import Reading

# Every stage has something to do here: a tile argument, missing scratch and addresses, two cores, and no flags.
KERNEL = """
    .arch a3
    .arg t : !pto.tile<16x64xf32>
    .arg x : in f16[16, 16]
    .arg y : out f32[16, 16]
    .tile l1 : mat f16[16, 16]
    .tile narrow : vec f16[16, 128]
    for i in 0 .. 2 {
        t = tpows t, 2.0
        narrow = tcvt t
        l1 = tload x
        a = tmov l1 : left f16[16, 16]
        b = tmov l1 : right f16[16, 16]
        c = tmatmul a, b
        tstore c, y
    }
"""


def frozen(value):
    return list(value.items()) if isinstance(value, dict) else list(value) if isinstance(value, list) else value


def snapshot(program):
    things = (*walk(program.body), *program.arguments)
    parts = [(thing, name, frozen(value)) for thing in things for name, value in vars(thing).items()]
    return parts, [frozen(getattr(program, field.name)) for field in fields(program)]


def test_no_stage_changes_the_program_that_it_is_given():
    program = Reading(source(KERNEL)).program()
    assert not program.diagnostics
    for stage in (pipeline.for_compiler, lambda given: pipeline.placed(given, lambda _: {}), pipeline.for_chip):
        before = snapshot(program)
        result = stage(program)
        assert snapshot(program) == before != snapshot(result)
        program = result
