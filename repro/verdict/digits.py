"""How exact a printed number is."""

import math
from collections.abc import Sequence
from decimal import Decimal


def half_units(texts: Sequence[str]) -> list[float]:
    """Half a unit in the last digit of each number of one printed series.

    Formats drop trailing zeros: "1." among "0.99999994" is exact to eight decimals, and not to none. So the series
    as a whole says how many decimals and how many significant digits its format keeps.
    """
    numbers = [(Decimal(text), "e" in text.lower()) for text in texts]
    finite = [(number.as_tuple(), scientific) for number, scientific in numbers if number.is_finite()]
    decimals = max((-int(parts.exponent) for parts, scientific in finite if not scientific), default=0)
    digits = {
        form: max((len(parts.digits) for parts, scientific in finite if scientific == form), default=0)
        for form in (False, True)
    }

    def unit(number: Decimal, scientific: bool) -> float:
        if not number.is_finite() or not math.isfinite(number) or (not number and digits[True]):
            return 0.0  # a format with exponents prints zero only for zero
        significant = 10.0 ** (number.adjusted() + 1 - digits[scientific]) if number else 0.0
        return significant if scientific else max(significant, 10.0**-decimals)

    return [unit(*number) / 2 for number in numbers]
