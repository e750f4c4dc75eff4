"""Assembling kernels in tests, and handing the result to the official compiler."""

import subprocess
import sys

from support.kernels import kernel, source

from ptoasm.api.assemble import assemble
from ptoasm.api.kernel import Options

# The compiler takes longer to load than to run, so one process loads it and forks for each file.
_DRIVER = """
import os, sys
from pathlib import Path
from ptoas import _cli
_cli._load_native_module()
for line in sys.stdin:
    arch, output, path = line.rstrip().split(" ", 2)
    if not os.fork():
        os.dup2(log := os.open(path + ".log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        os.dup2(log, 2)
        words = ["--pto-level=level3", "--pto-arch=" + arch, path, "-o", path + ".cpp"]
        words += ["--pto-backend=vpto", "--emit-vpto"] if output == "micro" else []
        os._exit(_cli.launch(words, wrapper=Path(sys.executable).with_name("ptoas")))
    print(os.wait()[1], flush=True)
"""


class Compiler:
    def __init__(self, folder):
        self.path = folder / "kernel.pto"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", _DRIVER], text=True, **pipes)

    def __call__(self, text, *, lowered=False):
        """The C++ that `ptoas` makes of PTO IR. If `lowered`, or for the back end `vpto`, the micro level instead."""
        self.path.write_text(text)
        output = "micro" if lowered or 'backend = "vpto"' in text else "cpp"
        print("a5" if 'target_arch = "a5"' in text else "a3", output, self.path, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "0\n", f"{self.path.with_suffix('.pto.log').read_text()}\n{text}"
        return self.path.with_suffix(".pto.cpp").read_text()


def running_compiler(tmp_path_factory):
    started = Compiler(tmp_path_factory.mktemp("ptoas"))
    with started.process:
        yield started


def assembled(text, language="ir", **options):
    return assemble(source(text), Options(**options), language).text


def bits(loaded, arguments=None):
    result = loaded.run(arguments or {}, jobs=1)
    return {name: values.tobytes() for name, values in result.outputs.items()}


def assert_same_bits(text, output, cases=({},), **options):
    before, after = kernel(text, **options), kernel(output)
    for arguments in cases:
        expected = bits(before, arguments)
        assert expected and bits(after, arguments) == expected, f"{arguments}\n{output}"
