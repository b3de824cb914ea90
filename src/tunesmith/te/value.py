"""Values: expressions with Python's operators and NumPy's type promotion.

Every cast is made explicit here, so the nodes underneath obey the typing of `ir.operators`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, HALVES, WEAK_FLOAT, is_float
from tunesmith.ir.expr import Const, Expr, Number, Op, Size, walk
from tunesmith.ir.index import bounds
from tunesmith.ir.operators import COMPARISONS, accepts, constant
from tunesmith.ir.sizes import extent_of, is_size, normal_size
from tunesmith.ir.stage import Definition
from tunesmith.ir.validate import shown
from tunesmith.te.halves import narrowed, promoted, widened
from tunesmith.te.mistakes import NO_COMPLEX, PYTHON_OPERATORS, not_an_array
from tunesmith.te.weak import integer_type

if TYPE_CHECKING:
    from tunesmith.te.folds import Fold

Operand: TypeAlias = "Symbolic | Number | np.generic"

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_MAX_PRODUCT_POWER = 4  # up to here a product is faster than `power`, and as accurate


def _operator(name: str, swap: bool = False) -> Callable[[Symbolic, Operand], Value]:
    def method(self: Symbolic, other: Operand) -> Value:
        return binary(name, other, self) if swap else binary(name, self, other)

    return method


class Symbolic:
    """Whatever can stand in an expression."""

    __slots__ = ()

    def as_value(self) -> Value:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swap=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swap=True)
    __and__, __rand__ = _operator("and"), _operator("and", swap=True)
    __or__, __ror__ = _operator("or"), _operator("or", swap=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swap=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swap=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)

    def __eq__(self, other: Any) -> Any:
        return binary("eq", self, other)

    def __ne__(self, other: Any) -> Any:
        return binary("ne", self, other)

    def __hash__(self) -> int:
        return id(self)

    def __pow__(self, other: Operand) -> Value:
        return power(self, other)

    def __rpow__(self, other: Operand) -> Value:
        return power(other, self)

    def __pos__(self) -> Value:
        return self.as_value()

    def __neg__(self) -> Value:
        return operate("neg", self.as_value())

    def __invert__(self) -> Value:
        return operate("not", self.as_value())

    def __abs__(self) -> Value:
        value = self.as_value()
        return value if value.dtype == "bool" else operate("abs", value)

    def __bool__(self) -> bool:
        if isinstance(self, Value) and (known := _of_sizes(self.node)) is not None:
            return known
        raise WorkloadError(
            "an expression has no truth value while it is being defined: use te.all, te.any, "
            "te.if_then_else, te.max and te.min in place of and, or, a < b < c, if, max and min"
        )

    def __float__(self) -> NoReturn:
        raise WorkloadError(
            "an expression is not a Python number: write te.sin(x), te.exp(x) and so on in place "
            "of math.sin(x) and math.exp(x), and x.astype('float32') in place of float(x)"
        )

    def __index__(self) -> NoReturn:
        raise WorkloadError(
            "an expression is not a Python integer: write x.astype('int32') in place of int(x), "
            "te.reduce_axis in place of range, and index a te.placeholder in place of a list"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # This is also how a NumPy scalar on the left hands an operator over.
        name = PYTHON_OPERATORS.get(ufunc.__name__)
        if name is None or method != "__call__" or options:
            raise not_an_array(ufunc.__name__)
        scalars = (x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs)
        return getattr(operator, name)(*map(_plain, scalars))

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        raise not_an_array(function.__name__)

    def astype(self, dtype: DTypeLike) -> Value:
        """The value cast to `dtype`. Floats saturate on their way to integers."""
        if (name := dtype_name(dtype)) in HALVES:
            own = self.as_value()
            return typed(narrowed(own.node, name), own.reads)
        value = cast(self, name)
        return Value(value.node, value.reads)


@dataclass(frozen=True, slots=True, eq=False)
class Value(Symbolic):
    """A scalar expression."""

    node: Expr
    reads: frozenset[Definition | Fold] = frozenset()  # the computed tensors and reductions in it
    weak: bool = False  # an integer or a bool that is made of axes and Python numbers
    half: str | None = None  # float16 or bfloat16, if that is the type of this float32 node

    @property
    def dtype(self) -> str:
        return self.half or ("float32" if self.node.dtype == WEAK_FLOAT else self.node.dtype)

    def as_value(self) -> Value:
        return self

    def __repr__(self) -> str:
        if _has_sizes_alone(self.node):
            return repr(extent_of(normal_size(self.node)))
        return f"<te expression of type {self.dtype}>"


def _has_sizes_alone(*nodes: Expr) -> bool:
    return any(isinstance(node, Size) for node in walk(nodes)) and all(map(is_size, nodes))


def _of_sizes(test: Expr) -> bool | None:
    """A comparison of sizes, if it is the same in every call. Shapes can then be compared."""
    match test:
        case Op(name, (a, b)) if name in COMPARISONS and _has_sizes_alone(a, b):
            low, high = bounds(normal_size(a) - normal_size(b))
            results = {
                getattr(operator, name)(gap, 0) for gap in (low, max(low, min(0, high)), high)
            }
            return results.pop() if len(results) == 1 else None
    return None


def typed(node: Expr, reads: frozenset[Definition | Fold] = frozenset()) -> Value:
    """The value of a node of any type."""
    if node.dtype in HALVES:
        return Value(widened(node), reads, half=node.dtype)
    return Value(node, reads)


def stored(operand: object, dtype: str | None = None) -> Value:
    """`operand` as a stage's result, whose node has its type."""
    value = cast(operand, dtype)
    return Value(narrowed(value.node, value.half), value.reads) if value.half else value


def dtype_name(dtype: DTypeLike) -> str:
    """The name of a supported type, given in any way that NumPy understands."""
    if isinstance(dtype, str) and dtype in DTYPES:  # NumPy may not know bfloat16 yet.
        return str(dtype)
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name and name.startswith("complex"):
        raise WorkloadError(NO_COMPLEX)
    if name is None or name not in DTYPES:
        raise WorkloadError(f"unsupported type {shown(dtype)}: use one of {', '.join(DTYPES)}")
    return name


def _plain(operand: object) -> Value | Number:
    if isinstance(operand, Symbolic):
        return operand.as_value()
    if isinstance(operand, np.generic):
        dtype = dtype_name(operand.dtype)
        return typed(Const(operand.item(), dtype))
    if isinstance(operand, Number):
        return operand
    if isinstance(operand, complex):
        raise WorkloadError(NO_COMPLEX)
    raise WorkloadError(f"expected an expression or a number, not a {type(operand).__name__}")


def _fits(number: int, dtype: str) -> bool:
    if is_float(dtype) or dtype == "bool":
        return number.bit_length() < 1024
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def is_weak(operand: object) -> bool:
    """Whether `operand` is made only of Python numbers and axes."""
    value = _plain(operand)
    return not isinstance(value, Value) or value.weak or value.node.dtype == WEAK_FLOAT


def common_type(*operands: object) -> str:
    """The type that NumPy 2 gives the operands together, axes counting as Python integers."""
    plain = list(map(_plain, operands))
    kinds: list[str | Number] = []
    has_half = any(isinstance(operand, Value) and operand.half for operand in plain)
    for operand in plain:
        if not isinstance(operand, Value):
            kinds.append(0.0 if isinstance(operand, float) else isinstance(operand, bool) or 0)
        elif has_half and operand.node.dtype == WEAK_FLOAT:
            kinds.append(0.0)
        else:
            kinds.append((operand.dtype == "bool" or 0) if operand.weak else operand.dtype)
    dtype = promoted(kinds)
    return WEAK_FLOAT if is_float(dtype) and all(map(is_weak, plain)) else dtype


def _operation_type(name: str, *operands: Value | Number) -> str:
    """The common type, or a wider one in which a weak integer does not wrap."""
    dtype, values = common_type(*operands), [x for x in operands if isinstance(x, Value)]
    weak = [value.node for value in values if value.weak and value.dtype == "int64"]
    if not weak or is_float(dtype) or dtype == "int64":
        return dtype
    return integer_type(name, [value.node for value in values], weak[0], dtype)


def float_type(*operands: Operand) -> str:
    """The type of a float function of `operands`: NumPy's, but integers give at least float32."""
    if all(map(is_weak, operands)):
        return WEAK_FLOAT
    dtype = promoted([common_type(x) for x in operands if not is_weak(x)])
    return dtype if is_float(dtype) else promoted([dtype, "float32"])


def cast(operand: object, dtype: str | None = None) -> Value:
    """`operand` as a value of type `dtype`, by default its own. Only `astype` rounds to 16 bits."""
    value, dtype = _plain(operand), dtype or common_type(operand)
    if dtype in HALVES:
        return replace(cast(value, "float32"), half=dtype)
    weak = dtype in ("int64", "bool") and (not isinstance(value, Value) or value.weak)
    if not isinstance(value, Value):
        if isinstance(value, int) and not _fits(value, dtype):
            raise WorkloadError(f"the Python integer {shown(value)} is out of range for {dtype}")
        return Value(constant(float(value) if is_float(dtype) else value, dtype), weak=weak)
    if value.node.dtype == dtype:
        return replace(value, half=None) if value.half else value
    if dtype == "bool":
        return operate("ne", value, cast(0, value.node.dtype))
    if isinstance(value.node, Const) and value.dtype == dtype:
        return cast(value.node.value, dtype)
    return Value(Op("cast", (value.node,), dtype), value.reads, weak)


def operate(name: str, *values: Value) -> Value:
    """An operation on values that have the right types already."""
    last = values[-1]
    if not accepts(name, last.dtype):
        raise WorkloadError(
            f"the operation {name!r} is not defined on {last.dtype}: use astype first"
        )
    dtype = "bool" if name in COMPARISONS else last.node.dtype
    reads = frozenset().union(*(value.reads for value in values))
    arms = values[1:] if name == "select" else values
    node = Op(name, tuple(x.node for x in values), dtype)
    return Value(node, reads, all(x.weak for x in arms), None if dtype == "bool" else last.half)


def binary(name: str, left: Operand, right: Operand) -> Value:
    """An operation on two operands, promoted as NumPy's function of that name would."""
    operands = [_plain(left), _plain(right)]
    dtype, own = common_type(*operands), list(map(common_type, operands))
    if name in COMPARISONS and "uint64" in own and not any(map(is_float, own)):
        return _compared_as_uint64(name, *operands)
    if is_float(dtype):
        pass
    elif name == "div":
        dtype = WEAK_FLOAT if all(map(is_weak, operands)) else "float64"
    elif name in COMPARISONS:
        if any(is_beyond(operand, "int64") for operand in operands):
            operands = [x if isinstance(x, Value) else (x > 0 or -1) * math.inf for x in operands]
            dtype = "float64"
        elif dtype != "bool" and any(_may_overflow(operand, dtype) for operand in operands):
            dtype = "int64"
    elif dtype == "bool":
        name = _ON_BOOLS.get(name, name)
        if name in ("floordiv", "mod", "shl", "shr"):
            dtype = "int8"
    else:
        dtype = _operation_type(name, *operands)
    return operate(name, *(cast(operand, dtype) for operand in operands))


def _compared_as_uint64(name: str, *operands: Value | Number) -> Value:
    """An exact comparison of integers, although no type may hold them both."""
    if any(is_beyond(x, "uint64") for x in operands):
        ends = (x if isinstance(x, Value) else (x > 0 or -1) * math.inf for x in operands)
        return binary(name, *ends)
    result = operate(name, *(cast(x, "uint64") for x in operands))
    for side, x in enumerate(operands):
        if isinstance(x, Value) and DTYPES[x.dtype].kind == "signed":
            if_negative = name == "ne" or (name != "eq" and side == 0)
            result = if_then_else(x < 0, if_negative, result)
    return result


def is_beyond(operand: object, dtype: str) -> bool:
    """Whether `operand` is a Python integer that `dtype` cannot hold."""
    return isinstance(operand, int) and not _fits(operand, dtype)


def _may_overflow(operand: Value | Number, dtype: str) -> bool:
    return operand.weak if isinstance(operand, Value) else is_beyond(operand, dtype)


def if_then_else(condition: Operand, then: Operand, otherwise: Operand) -> Value:
    """`then` where `condition` holds, else `otherwise`. Only the chosen arm reads its tensors."""
    dtype = _operation_type("select", _plain(then), _plain(otherwise))
    return operate("select", cast(condition, "bool"), cast(then, dtype), cast(otherwise, dtype))


def power(base: Operand, exponent: Operand) -> Value:
    """`base ** exponent`."""
    dtype = _operation_type("power", _plain(base), _plain(exponent))
    dtype = "int8" if dtype == "bool" else dtype
    x, y = cast(base, dtype), cast(exponent, dtype)
    known = y.node.value if isinstance(y.node, Const) else None
    if is_float(dtype):
        if known is not None and known in range(1, _MAX_PRODUCT_POWER + 1):
            return _repeated_product(x, int(known))
        return operate("sqrt", x) if known == 0.5 else operate("power", x, y)
    if known is None:
        return _variable_power(x, y)
    if known < 0:
        raise WorkloadError("an integer has no negative powers: cast it to a float first")
    result = _repeated_product(x, int(known)) if known else cast(1, dtype)
    return Value(result.node, result.reads, x.weak and y.weak)


def _repeated_product(x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _variable_power(base: Value, exponent: Value) -> Value:
    """Square and multiply, over every bit. A negative exponent gives the truncated fraction."""
    result = if_then_else((exponent < 0) & (abs(base) != 1), 0, cast(1, base.dtype))
    for bit in range(int(np.iinfo(base.dtype).max).bit_length()):
        result = result * if_then_else(exponent & (1 << bit), base, 1)
        base = base * base
    return Value(result.node, result.reads, base.weak and exponent.weak)
