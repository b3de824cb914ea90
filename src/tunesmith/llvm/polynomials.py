"""The minimax polynomials behind the maths functions, lowest power first, and their evaluation.

Each was fitted by Lawson's reweighted least squares at Chebyshev points, weighted by its effect on
the function's relative error: 2000 points for float32, and for float64 600, with 50 digits in
mpmath. The coefficients were rounded one at a time, with the rest fitted again after each.
"""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.llvm.instructions import binary, multiply_add
from tunesmith.llvm.text import Value, Writer, literal

# (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2
EXPM1 = {
    "float32": (0.49999997, 0.16666546, 0.041667435, 0.008366262, 0.0013870656),
    "float64": (
        *(0.5000000000000006, 0.1666666666666665, 0.041666666666576306),
        *(0.008333333333360471, 0.00138888889313755, 0.00019841269769285455),
        *(2.4801505629668423e-05, 2.7557370460691916e-06),
        *(2.76258802195399e-07, 2.5063702405376558e-08),
    ),
}
# exp(r), for the same r
EXP = {
    "float32": (1.0, 0.9999997, 0.49999148, 0.16667649, 0.041898176, 0.008289634),
    "float64": (1.0, 1.0, *EXPM1["float64"]),
}
# For float32: (log(1 + f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2)
LOG = (
    *(-0.4999999, 0.33333948, -0.25001782, 0.19962151),
    *(-0.16570109, 0.14916925, -0.1430936, 0.087394305),
)
# For float64: (2 artanh(s) - 2 s) / s^3 in powers of s^2, for s = f / (2 + f) and the same f
ARTANH = (
    *(0.6666666666666734, 0.3999999999941696, 0.2857142874192694),
    *(0.2222219861688198, 0.18183562207112308),
    *(0.15314101433104427, 0.1479547004350337),
)
# For float64: (2 artanh(s) - 2 s - 2/3 s^3) / s^5 in powers of s^2, for the same s
ARTANH_TAIL = (
    *(0.4000000000000225, 0.28571428570102186, 0.22222222519470894),
    *(0.18181784405433166, 0.15386755622493642),
    *(0.13256856272461262, 0.13195982404777723),
)
# erf(x) / x - 1 in powers of x^2, for |x| <= 1
ERF_NEAR = {
    "float32": (0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163),
    "float64": (
        *(0.12837916709551256, -0.37612638903183343, 0.11283791670936891),
        *(-0.02686617064193763, 0.005223977596449266, -0.0008548325465592495),
        *(0.00012055279738546531, -1.4924447557775176e-05, 1.6443883204627134e-06),
        *(-1.618160141528512e-07, 1.3604880341878166e-08, -7.582998836756869e-10),
    ),
}
# The fourth root of 1 - erf(1 + t), for t from 0 to 3 in float32, and to 5 in float64. There the
# weights are ten times as large past 4.9, so that erf ends at exactly 1.
ERF_FAR = {
    "float32": (
        *(0.6297695, -0.4154857, 0.004329772, 0.05077603, -0.0036343958),
        *(-0.0056265867, 0.0014290835, -1.5929569e-05, -1.9502731e-05),
    ),
    "float64": (
        *(0.6297695139034098, -0.4154853221616475, 0.004315721727737052),
        *(0.05089054940453166, -0.004030979253278976, -0.004930831360629633),
        *(0.0007768018874684961, 0.00029609516541816887, -7.336042696147418e-05),
        *(-9.56808171002954e-06, 3.702786567918139e-06, 1.9541622397566506e-07),
        *(-9.193621798850397e-08, -3.2325922774487596e-08, 1.2332169155660097e-08),
        *(-7.565096035115657e-10, -2.7715368970881636e-10, 6.489378072095584e-11),
        *(-5.766056619805928e-12, 1.9807672459515224e-13),
    ),
}
# The next three interpolate at Chebyshev points, in powers of r^2.
# (sin(r) - r) / r^3 and (cos(r) - 1) / r^2, for |r| a little past pi/4
SIN = {
    "float32": (-0.16666667, 0.008333332, -0.00019840039, 2.7243782e-06),
    "float64": (
        *(-0.16666666666666666, 0.008333333333333331, -0.00019841269841264567),
        *(2.7557319218954762e-06, -2.505210610025599e-08),
        *(1.6058510875319195e-10, -7.585486485235938e-13),
    ),
}
COS = {
    "float32": (-0.5, 0.04166665, -0.0013887536, 2.4457044e-05),
    "float64": (
        *(-0.5, 0.04166666666666663, -0.0013888888888879927, 2.4801587293040553e-05),
        *(-2.755731534181856e-07, 2.0875851505773207e-09, -1.1365942454032322e-11),
    ),
}
# (arctan(r) - r) / r^3, for |r| <= 1
ARCTAN = {
    "float32": (
        *(-0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688),
        *(0.06250169, -0.03587154, 0.013507771, -0.0023869972),
    ),
    "float64": (
        *(-0.3333333333333333, 0.19999999999999554, -0.14285714285648404),
        *(0.11111111107234799, -0.09090908969557403, 0.07692305354678655),
        *(-0.06666636435777692, 0.05882074956371294, -0.05261265735709454),
        *(0.04752086773576656, -0.04308119655330471, 0.03872640214042632),
        *(-0.033750132001619734, 0.027567942297344678, -0.020238706986393514),
        *(0.012756172907694298, -0.006575683344151699, 0.002622977891906089),
        *(-0.0007518472526973822, 0.0001368724853148122, -1.1832505417555692e-05),
    ),
}

_LONGEST_CHAIN = 9  # of terms: a longer one waits on its latency, while the multipliers idle
_LEADING_TERMS = 2  # which decide the rounding error, and so are always added one at a time


def polynomial(writer: Writer, coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule. A long polynomial's odd and even powers are two chains that overlap."""
    if len(coefficients) > _LONGEST_CHAIN:
        square, rest = binary(writer, "fmul", x, x), coefficients[_LEADING_TERMS:]
        even, odd = (polynomial(writer, rest[start::2], square) for start in (0, 1))
        result, leading = multiply_add(writer, odd, x, even), coefficients[:_LEADING_TERMS]
    else:
        result, leading = literal(coefficients[-1], x.dtype, x.lanes), coefficients[:-1]
    for coefficient in reversed(leading):
        result = multiply_add(writer, result, x, coefficient)
    return result
