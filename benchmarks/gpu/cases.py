"""The workloads that are timed on a GPU."""

from benchmarks import suite
from benchmarks.suite import Case

# The suite's shapes were chosen for CPUs. These are large enough to fill a GPU, and pass its cache.
# The last two are for its tensor cores.
_LARGE = [
    Case("MM4096", "matmul", (4096, 4096, 4096), group="large"),
    Case("GEMV-large", "gemv", (8192, 8192), group="large"),
    Case("SFM-large", "softmax", (16384, 2048), group="large"),
    Case("LN-large", "layer_norm", (16384, 2048), group="large"),
    Case("MM4096-f16", "matmul", (4096, 4096, 4096), {"dtype": "float16"}, "large"),
    Case("FFN-f16", "matmul", (128, 3072, 768), {"dtype": "float16"}, "large"),
]
CASES = {case.name: case for case in (*map(suite.CASES.get, suite.names("suite")), *_LARGE)}
QUICK = ("MM1024", "C2D", "SFM", "GEMV")
