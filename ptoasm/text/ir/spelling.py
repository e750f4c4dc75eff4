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

# The keys of a `conv_tile_config`, in the order in which they are written, and their defaults.
CONV_CONFIG: dict[str, object] = {
    "fmap_h": 0,
    "fmap_w": 0,
    "pad_list": (0, 0, 0, 0),
    **dict.fromkeys(("filter_h", "filter_w", "dilation_h", "dilation_w", "stride_h", "stride_w"), 1),
    "pad_value": 0.0,
    "channel_size": 0,
    "repeat_stride": 0,
    "repeat_time": 1,
    "repeat_mode": 0,
    "dst_stride": 0,
    "dst_mposition": 0,
    "transpose": False,
}
