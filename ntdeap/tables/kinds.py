"""What a column holds. A number is a quantity unless its values show otherwise; no name decides alone."""

import re

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.tables.columns import FLAGS
from ntdeap.tables.dates import LAST_YEAR, numbered_dates
from ntdeap.tables.spelling import are_months, is_date, is_padded, is_quantity, words_of
from ntdeap.tables.table import UNNAMED, Table

NUMBER, TEXT = "number", "text"
DATES, IDENTIFIERS, EMPTY = "dates", "identifiers", "only blanks"
FEW = 12  # this many different values may be a short list of choices

# Names under which whole numbers may label things: "PatientNo", "store", "zip", "region_code".
_LABEL = re.compile(
    r"(?!.* of )(.* )?(id|code|sku|fips|zip|zipcode|postcode|plz)|(patient|subject|participant|respondent"
    r"|person|student|employee|customer|client|user|member|household|account|invoice|sample|specimen|item"
    r"|product|store|shop|site|station|obs|row) ?(id|no|nr|num|number|index|key)?"
)
_COUNTER = re.compile(r"|index|number|rownames|(.* )?(no|nr|num|idx|key)")
_TIME = re.compile(r"\b(year|quarter|month|week|day|hour|time|step|cycle|period|dose)s?\b")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d)? ?([AaPp][Mm])?")


def kind_of(table: Table, name: str) -> str:
    """`NUMBER`, `TEXT`, or what else the column holds."""
    cells = table.cells(name)
    if cells.dtype.kind in "mM" or table.has_date_format(name):
        return DATES
    if name in table.categories:
        return TEXT
    if cells.dtype.kind in "fiub":
        values = cells.astype(np.float64, copy=False)
        values = values[~np.isin(values, table.marks())]
    else:
        kind = kind_of_text(table, name)
        if kind != NUMBER:
            return kind
        found = table.quantities(name)
        if _LABEL.fullmatch(_spaced(name)) and not all(number and not number.unit for number in found):
            return _levels_or_identifiers(table.texts(name)[1])
        if table.unit(name) or None in found:
            return NUMBER
        values = np.array([number.value for number in found if number])[table.distinct(name)[0]]
    return _kind_of_numbers(name, values[~np.isnan(values)])


def _spaced(name: str) -> str:
    return "" if name.startswith(UNNAMED) else " ".join(words_of(name.replace("#", " no ")))


def names_an_axis(name: str) -> bool:
    """Like `week`, `dose`, `t` or `x0`, under which 1, 2, 3, ... is a quantity."""
    return bool(_TIME.search(_spaced(name)) or re.fullmatch(r"[a-z]\d*", name))


def _kind_of_numbers(name: str, values: Floats) -> str:
    if not len(values):
        return EMPTY
    if values.min() > 0 and np.isfinite(values.max()) and numbered_dates(values, name) is not None:
        return DATES
    words = _spaced(name)
    is_named = _LABEL.fullmatch(words) or _COUNTER.fullmatch(words)
    if _TIME.search(words) or not (is_named or values.min() >= 100_000) or not _are_whole(values):
        return NUMBER
    counts = np.unique(values, return_counts=True)[1]
    if _are_issued(values) and (is_named or np.ptp(values) < len(counts) > FEW):
        return IDENTIFIERS
    return TEXT if _LABEL.fullmatch(words) and _levels_or_identifiers(counts) == TEXT else NUMBER


def _are_whole(values: Floats) -> bool:
    return bool(0 <= values.min() <= values.max() < np.inf and not (values % 1).any())


def _are_issued(values: Floats) -> bool:
    """As by a counter: nearly all different, and close together or long and of one length."""
    low, high, different = values.min(), values.max(), len(np.unique(values))
    is_long = low >= 10_000 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return different >= 0.95 * len(values) and (high - low < 20 * different or is_long)


def may_identify(name: str, values: Floats) -> bool:
    """Whether numbers that are kept as a quantity also look as identifiers do."""
    if len(values) <= FEW or names_an_axis(name) or not _are_whole(values) or not _are_issued(values):
        return False
    is_serial = np.ptp(values) < 20 * len(values) or (np.diff(values) > 0).all()
    return bool(is_serial and values.min() > LAST_YEAR) or name.lower().endswith("id")


def kind_of_text(table: Table, name: str) -> str:
    """Judge by most of the cells, so that a slip in a column of numbers is reported and not learnt."""
    texts, counts = table.texts(name)
    filled = {text: count for text, count in zip(texts, counts.tolist(), strict=True) if count and text}
    sample = [text for text in sorted(filled)[:: len(filled) // 2000 + 1] if not table.is_blank(text)]
    if not sample:  # a column of + and - is no less text for being all marks
        return TEXT if len(filled) > 1 else EMPTY
    n_cells = sum(map(filled.__getitem__, sample))
    n_dates = sum(filled[text] for text in sample if is_date(text))
    # In a short list that recurs, times are shifts, and a few that look like dates are versions or ratios.
    is_list = len(sample) <= FEW and 2 * len(sample) <= n_cells
    are_labels = is_list and (n_dates < n_cells or all(map(_TIME_OF_DAY.fullmatch, sample)))
    if table.has_date_format(name) or are_months(sample) or (2 * n_dates > n_cells and not are_labels):
        return DATES
    if all(text.lower() in FLAGS for text in sample):
        return NUMBER
    numbers = [text for text in sample if is_quantity(text)]
    n_numbers, n_words = sum(map(filled.__getitem__, numbers)), len(sample) - len(numbers)
    # A few words among many numbers are marks such as ND, however many cells they fill.
    numeric = 2 * n_numbers >= n_cells or len(numbers) > 2 * n_words + 1
    if numeric and not (n_words > FEW and 10 * n_words > len(numbers)) and not _are_codes(table, name):
        return NUMBER
    if len(filled) > 10_000 and 2 * len(filled) > table.n_rows:
        return IDENTIFIERS  # plainly so, and grouping their spellings would be slow
    return _levels_or_identifiers(np.bincount(table.levels(name)[0])[1:])


def _are_codes(table: Table, name: str) -> bool:
    """Numbers like `007`, or a short list like `1st`, `2nd` and `3rd`, in which no one unit prevails."""
    texts, counts = table.texts(name)
    if any(map(is_padded, texts)) and not _TIME.search(_spaced(name)):
        # Short ones that seldom recur and leave gaps may as well be readings in a field of fixed width.
        values = [found.value for found in table.quantities(name) if found and found.value >= 0]
        recur = _levels_or_identifiers(counts) == TEXT
        return recur or max(map(len, texts)) > 4 or np.ptp(values or [0]) < 2 * len(values)
    if len(texts) > FEW + 1:
        return False
    unit = table.unit(name)
    pairs = zip(table.quantities(name), counts, strict=True)
    strays = (count for found, count in pairs if (found.unit not in ("", unit) if found else unit.isalpha()))
    return sum(strays) > 1


def _levels_or_identifiers(counts: np.ndarray) -> str:
    different, filled = np.count_nonzero(counts), counts.sum()
    return IDENTIFIERS if 2 * different > filled and (different > FEW or different == filled) else TEXT
