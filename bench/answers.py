"""Compares answers."""

import math
from datetime import datetime
from decimal import Decimal

from engines import Rows


def is_tie(ours: object, theirs: object) -> bool:
    """DuckDB divides decimals as floats, so it may round a quotient such as 0.575 towards zero."""
    if not isinstance(ours, Decimal) or not isinstance(theirs, float):
        return False
    unit = Decimal(1).scaleb(int(ours.as_tuple().exponent))
    return unit < 1 and ours - Decimal(str(theirs)) == unit.copy_sign(ours)


def same_value(ours: object, theirs: object) -> bool:
    """Peers may have a rounded average where ours is exact."""
    if isinstance(ours, bool) or isinstance(theirs, bool):
        return ours is theirs
    if isinstance(ours, int | float | Decimal) and isinstance(theirs, int | float | Decimal):
        exact = Decimal(str(theirs))
        if Decimal(str(ours)) == exact:
            return True
        last_digit = Decimal(1).scaleb(int(exact.as_tuple().exponent))
        is_cut = last_digit <= Decimal("1e-6") and abs(Decimal(str(ours)) - exact) <= last_digit
        is_inexact = isinstance(theirs, float) or last_digit <= Decimal("1e-6")
        return (
            is_cut
            or is_tie(ours, theirs)
            or (is_inexact and math.isclose(ours, exact, rel_tol=1e-11))
        )
    if isinstance(ours, datetime) and isinstance(theirs, str):
        # DuckDB leaves some of JSON's timestamps as text.
        return ours == datetime.fromisoformat(theirs)
    return str(ours).strip() == str(theirs).strip()


def difference(ours: Rows, theirs: Rows) -> str | None:
    """What first differs, if anything does. Every query has an ORDER BY or one row."""
    if len(ours) != len(theirs):
        return f"{len(ours)} rows against {len(theirs)}"
    for number, (own, other) in enumerate(zip(ours, theirs, strict=True), 1):
        if len(own) != len(other) or not all(map(same_value, own, other)):
            return f"row {number} is {own} against {other}"
    return None
