"""The order across ranks, against a search of all interleavings of small random kernels."""

import operator
import random

import pytest
from support.kernels import findings

RANKS = 3
COMPARISONS = {"ge": operator.ge, "gt": operator.gt}


def random_program(rng):
    """For each rank a list of steps. A put leaves a write in flight until the rank's next fence or notify has ended."""
    program, sent = [[] for _ in range(RANKS)], {}
    for _ in range(rng.randint(2, 4)):
        sender, receiver, cell, row = rng.randrange(RANKS), rng.randrange(RANKS), rng.randrange(2), rng.randrange(2)
        amount = rng.choice((1, 1, 2))
        sent[receiver, cell] = sent.get((receiver, cell), 0) + amount
        wanted = sent[receiver, cell] + rng.choice((0, 0, 0, 0, 0, -1, 1))
        comparison = rng.choice(list(COMPARISONS))
        sending = [("write", receiver, row), ("fence",), ("notify", receiver, cell, amount)]
        receiving = [("wait", cell, comparison, wanted - (comparison == "gt")), ("read", receiver, row), ("fence",)]
        program[sender] += [step for step, keep in zip(sending, (0.6, 0.85, 1)) if rng.random() < keep]
        program[receiver] += [step for step, keep in zip(receiving, (0.95, 0.6, 0.85)) if rng.random() < keep]
    return program


def search(program):
    """Whether some interleaving hangs, and whether one has conflicting accesses of two ranks in flight at once."""
    start = ((0,) * RANKS, (frozenset(),) * RANKS)
    seen, pending, hangs, races = {start}, [start], False, False
    while pending:
        positions, flying = pending.pop()
        done = [step for steps, position in zip(program, positions) for step in steps[:position]]
        moves = []
        for rank, (steps, position) in enumerate(zip(program, positions)):
            step, own = steps[position] if position < len(steps) else ("end",), flying[rank]
            if step[0] == "wait":
                value = sum(other[3] for other in done if other[:3] == ("notify", rank, step[1]))
                if not COMPARISONS[step[2]](value, step[3]):
                    continue
            if step[0] in ("read", "write"):
                others = (access for n in range(RANKS) if n != rank for access in flying[n])
                races |= any(access[1:] == step[1:] and "write" in (access[0], step[0]) for access in others)
                own |= {step}
            elif step[0] == "fence":
                own = frozenset()
            if step[0] != "end":
                moves.append((rank, own))
        hangs |= not moves and any(position < len(steps) for steps, position in zip(program, positions))
        for rank, own in moves:
            state = (
                (*positions[:rank], positions[rank] + 1, *positions[rank + 1 :]),
                (*flying[:rank], own, *flying[rank + 1 :]),
            )
            if state not in seen:
                seen.add(state)
                pending.append(state)
    return hangs, races


def as_assembly(program):
    lines = [f".ranks {RANKS}", ".arg data : work f32[2, 8] shared", ".arg cells : work i32[2] shared"]
    lines.append("t = texpands 1.0 : vec f32[1, 8]")
    spell = {
        "write": "tstore t, peer(data, {})[{}, 0]",
        "read": "u{n} = tload peer(data, {})[{}, 0] : vec f32[1, 8]",
        "fence": "fence",
        "notify": "tnotify peer(cells, {})[{}], {} {{op = add}}",
        "wait": "twait cells[{0}], {2} {{cmp = {1}}}",
    }
    for rank, steps in enumerate(program):
        body = [spell[kind].format(*parts, n=f"{rank}_{n}") for n, (kind, *parts) in enumerate(steps)]
        lines += [f"if rank == {rank} {{", *body, "}"]
    return "\n".join(lines)


def with_closing_barriers(program):
    """A notify ends with a barrier on all pipes."""
    return [[part for step in steps for part in (step, ("fence",))[: 1 + (step[0] == "notify")]] for steps in program]


def is_plain(program):
    """Whether no rank touches a row twice with no barrier between, which the compiler's flags would order."""
    for steps in with_closing_barriers(program):
        flying = set()
        for step in steps:
            if step[0] in ("read", "write") and step[1] in flying:
                return False
            flying = set() if step[0] == "fence" else flying | {step[1]} if step[0] in ("read", "write") else flying
    return True


@pytest.mark.parametrize("seed", range(2))
def test_the_checker_agrees_with_the_search(seed):
    rng, verdicts = random.Random(seed), set()
    for program in filter(is_plain, (random_program(rng) for _ in range(40))):
        hangs, races = search(with_closing_barriers(program))
        text = as_assembly(program)
        found = [d for d in findings(text) if d.is_error]
        assert any(d.code == "deadlock" for d in found) == hangs, text
        # A notify that overtakes a write which nothing here reads is reported too, and is no race of two accesses.
        assert hangs or any("nothing orders" in d.message for d in found) == races, text
        verdicts.add("hang" if hangs else "race" if races else "sound")
    assert verdicts == {"hang", "race", "sound"}
