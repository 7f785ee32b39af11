"""The numbers of a table, with a decimal point or comma and with their thousands apart or not."""

import math
import re
from collections.abc import Callable, Iterable

from spacy_he2eel.errors import He2eelError

_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    point: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+)"
        rf"(?:[{point}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
    )
    for point, other in (".,", ",.")
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in just one way, or None."""
    for typed in cells:
        marks = [mark for mark, form in _FORMS.items() if form.fullmatch(typed)]
        if len(marks) == 1:
            return marks[0]
    return None


def parse_count(typed: str, mark_of_table: Callable[[], str | None]) -> float:
    """The number in a cell of counts, and 1 for an empty one.

    `mark_of_table` is asked for the decimal mark if the cell could be read either way.

    Raises:
        He2eelError: It is no number of zero or more, or nothing shows which way to read it.
    """
    if typed.isascii() and typed.isdigit() and len(typed) < 20:  # Nearly all are.
        return float(typed)
    mark = mark_of_table() if _EITHER_WAY.fullmatch(typed) else decimal_mark([typed]) or "."
    if mark is None:
        raise He2eelError(
            f"the count {typed!r} could be in thousands or have decimals, and no other row shows "
            "which. Write thousands with no mark, or add a fourth decimal."
        )
    count = math.nan
    if (parts := _FORMS[mark].fullmatch(typed or "1")) and (parts["whole"] or parts["fraction"]):
        whole = "".join(filter(str.isdigit, parts["whole"]))
        count = float(f"{whole}.{parts['fraction'] or 0}{parts['exponent'] or ''}")
    if not count < math.inf:
        raise He2eelError(f"count must be a number, zero or more, not {typed!r}")
    return count
