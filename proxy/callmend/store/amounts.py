"""The amounts of a limit as whole numbers, which every store can add exactly."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from callmend.core.ports import Take

_PLACES = 30
_LARGEST = Decimal(10**30)
_EXACT = Context(prec=100)

ONE = 10**_PLACES


def amount_of(take: Take) -> int:
    """Rounded up, and an amount that is out of range passes no limit."""
    if not take.amount.is_finite() or not 0 <= take.amount <= _LARGEST:
        return _units(_LARGEST, ROUND_CEILING) + 1
    return _units(take.amount, ROUND_CEILING)


def limit_of(take: Take) -> int:
    return _units(min(max(Decimal(take.count), Decimal(0)), _LARGEST), ROUND_FLOOR)


def _units(number: Decimal, rounding: str) -> int:
    rounded = number.quantize(Decimal(1).scaleb(-_PLACES), rounding, _EXACT)
    return int(rounded.scaleb(_PLACES, _EXACT))
