"""What to tell those who take an expression for an array, or ask for a type that `te` lacks."""

from __future__ import annotations

import sys

from tunesmith.errors import WorkloadError

# NumPy's functions that are Python's operators, with their names in `operator`
PYTHON_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "left_shift": "lshift"},
    **{"right_shift": "rshift", "bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
_TE_NAMES = {
    **{"absolute": "abs", "fabs": "abs", "maximum": "max", "minimum": "min", "rint": "round"},
    **{"arctan2": "atan2", "where": "if_then_else", "logical_and": "all", "logical_or": "any"},
}
NO_COMPLEX = (
    "there are no complex types: keep the real and the imaginary parts in two float tensors, or "
    "along a last axis of 2"
)


def not_an_array(function: str) -> WorkloadError:
    """The error for one of NumPy's functions that was given an expression."""
    name = _TE_NAMES.get(function, function)
    known = name in sys.modules[__package__].__all__
    advice = f"write te.{name}" if known else "write it with the operators and the functions of te"
    return WorkloadError(f"np.{function} takes arrays, and not expressions: {advice}")
