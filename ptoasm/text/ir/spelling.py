"""The words of PTO IR that its reader and its writer share."""

from ptoasm.machine.targets import Pipe

# Event operations and buffer ids name a kind of operation, which stands for its pipe.
OPERATION_PIPES = {
    "TLOAD": Pipe.MTE2,
    "TSTORE_VEC": Pipe.MTE3,
    "TMATMUL": Pipe.M,
    **dict.fromkeys(("TSTORE_ACC", "TMOV_M2S", "TMOV_V2M"), Pipe.FIX),
    **dict.fromkeys(("TMOV_M2L", "TMOV_M2B"), Pipe.MTE1),
    **dict.fromkeys(("TMOV_M2V", "TVEC", "TVECWAIT_EVENT"), Pipe.V),
}
