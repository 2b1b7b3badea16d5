"""Float summation that is independent of the order of the addends, and therefore of segments and shards."""

from fractions import Fraction

import numpy as np

from verosim.arrays import F64, I64

HALF_BITS = 27
BATCH_SIZE = 1 << 20


def sum_exactly(values: F64, multiplicities: I64 | None = None) -> Fraction:
    """Return Σ value · multiplicity without rounding. `values` are finite, and Σ `multiplicities` < 2²⁶."""
    total = Fraction(0)
    for start in range(0, len(values), BATCH_SIZE):
        mantissas, exponents = np.frexp(values[start : start + BATCH_SIZE])
        factors = 1 if multiplicities is None else multiplicities[start : start + BATCH_SIZE]
        min_exponent = int(exponents.min())
        # Each half of a mantissa is an integer small enough for exact float64 addition.
        low, high = np.modf(mantissas * 2.0**HALF_BITS)
        sums = (np.bincount(exponents - min_exponent, half * factors).tolist() for half in (high, low * 2.0**HALF_BITS))
        mantissa_sums = ((int(high_sum) << HALF_BITS) + int(low_sum) for high_sum, low_sum in zip(*sums, strict=True))
        numerator = sum(mantissa_sum << shift for shift, mantissa_sum in enumerate(mantissa_sums))
        total += numerator * Fraction(2) ** (min_exponent - 2 * HALF_BITS)
    return total
