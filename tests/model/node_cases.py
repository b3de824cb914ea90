"""Runs ONNX's own node tests, from the installed package.

    python tests/model/node_cases.py [PATTERN]

Each passes or is refused at import. The exit status is 1 if any is wrong. With `--constants`, an
input that decides a shape is made a constant, as it is in an exported model.
"""

import argparse
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

import tunesmith as ts


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def check(case, compile, constants=False):
    """Raises `ModelError` if the case is refused, and `AssertionError` if it is wrong."""
    (given, wanted), proto = case.data_sets[0], onnx.ModelProto()
    proto.CopyFrom(case.model)
    inputs = {value.name: array for value, array in zip(proto.graph.input, given)}
    while True:
        try:
            model = ts.from_onnx(proto)
            break
        except ts.ModelError as error:
            name = re.search(r"its input '(.*?)' decides a shape", str(error))
            if not (constants and name and name[1] in inputs):
                raise
            array = as_array(inputs.pop(name[1]))
            proto.graph.initializer.append(numpy_helper.from_array(array, name[1]))
    found = compile(model)(**{name: as_array(value) for name, value in inputs.items()})
    for a, b in zip(
        found if isinstance(found, tuple) else [found], map(as_array, wanted), strict=True
    ):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.name == "bfloat16":  # ONNX's runner allows these two of their own steps.
            np.testing.assert_allclose(
                a.astype("f"), b.astype("f"), max(case.rtol, 2**-6), case.atol
            )
        else:
            np.testing.assert_allclose(a, b, case.rtol, case.atol)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--constants", action="store_true")
    options, counts = parser.parse_args(), Counter(passed=0, refused=0, wrong=0)
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.loader import load_model_tests

        cases = load_model_tests(kind="node")
    for case in cases:
        if "_expanded" in case.name or not re.search(options.pattern, case.name):
            continue
        try:
            check(case, lambda model: ts.compile(model, database=None), options.constants)
            outcome = "passed"
        except Exception as error:
            outcome = "refused" if isinstance(error, ts.ModelError) else "wrong"
            print(outcome, case.name, " ".join(str(error).split())[:300], flush=True)
        counts[outcome] += 1
    print(f"onnx {onnx.__version__}:", ", ".join(f"{n} {name}" for name, n in counts.items()))
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
