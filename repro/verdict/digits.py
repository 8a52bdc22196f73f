"""How exact a printed number is."""

import math
from collections.abc import Sequence
from decimal import Decimal


def half_units(texts: Sequence[str]) -> list[float]:
    """Half a unit in the last digit of each number of one printed series.

    Formats drop trailing zeros: "1." among "0.99999994" is exact to eight decimals, and not to none. So the series
    as a whole says how many decimals and how many significant digits its format keeps.
    """
    numbers = [Decimal(text) for text in texts]
    has_exponent = ["e" in text.lower() for text in texts]
    decimals = plain_digits = scientific_digits = 0
    for number, is_scientific in zip(numbers, has_exponent, strict=True):
        if not number.is_finite():
            continue
        _, digits, exponent = number.as_tuple()
        if is_scientific:
            scientific_digits = max(scientific_digits, len(digits))
        else:
            plain_digits = max(plain_digits, len(digits))
            decimals = max(decimals, -int(exponent))

    def unit(number: Decimal, is_scientific: bool) -> float:
        if not number.is_finite() or not math.isfinite(number):
            return 0.0
        if number == 0:  # a format with exponents prints zero only for zero
            return 0.0 if scientific_digits else 10.0**-decimals
        if is_scientific:
            return 10.0 ** (number.adjusted() + 1 - scientific_digits)
        return max(10.0 ** (number.adjusted() + 1 - plain_digits), 10.0**-decimals)

    return [unit(number, is_scientific) / 2 for number, is_scientific in zip(numbers, has_exponent, strict=True)]
