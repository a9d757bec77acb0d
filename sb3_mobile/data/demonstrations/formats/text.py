"""Delimited text. The first lines show where the table begins and how it is written; pandas parses it."""

import csv
import io
import re
import warnings
from collections import Counter
from itertools import islice
from typing import IO, TYPE_CHECKING

from sb3_mobile.data.demonstrations.names import get_role

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_LINE_COUNT, SAMPLE_LINE_LENGTH = 100, 500
SPACES = r"\s+"
# (separator, decimal mark), in order of preference where several fit equally well.
DIALECTS = [(separator, decimal) for decimal in ".," for separator in (",", ";", "\t", "|", SPACES)]
NUMBERS = {
    decimal: re.compile(
        rf"[-+]?((\d+(\{decimal}\d+)?|\d+\.|\{decimal}\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE
    )
    for decimal in ".,"
}


def read_text(file: IO[bytes]) -> pd.DataFrame:
    """Read a table, with or without a header, below any title."""
    import pandas as pd

    # Digits are the same in every 8-bit encoding, so an odd byte in a title or a name does no harm.
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        lines = list(islice(text, SAMPLE_LINE_COUNT))
        separator, decimal = max(DIALECTS, key=lambda dialect: _compute_numeric_fraction(lines, *dialect))
        sample = [_split_line(line, separator) for line in lines]
        if separator == decimal:
            _reject_thousands(sample)
        if (location := find_table(sample, separator, decimal)) is None:
            raise ValueError(
                "It is empty, or has no rows of numbers. Expected a known binary format or UTF-8 text."
            )
        header, first_row = location
        text.seek(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            # Only empty cells are missing: a row of "nan" is a dropout, and not a blank line.
            frame = pd.read_csv(
                text, sep=separator, decimal=decimal, header=None, skiprows=first_row,
                skipinitialspace=True, keep_default_na=False, na_values=[""],
            )  # fmt: skip
    frame = name_columns(frame, header)
    frame.attrs["decimal"] = decimal
    return frame


def name_columns(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Apply the header, and drop blank rows and the empty columns that have no name."""
    if frame[0].hasnans:
        frame = frame.dropna(how="all").reset_index(drop=True)
    names = dict(enumerate(header))
    is_blank_in_first_row = frame.iloc[:1].isna().all()
    blank = [
        i for i in frame.columns if not names.get(i) and is_blank_in_first_row[i] and frame[i].isna().all()
    ]
    frame = frame.drop(columns=blank)
    # pandas writes its index as a first column without a name.
    unnamed = {0: "index"} if header else {}
    return frame.set_axis([names.get(i) or unnamed.get(i, i) for i in frame.columns], axis=1)


def _split_line(line: str, separator: str) -> list[str]:
    line = line.lstrip("#%") if separator != SPACES else " ".join(line.lstrip("#%").split())
    delimiter = " " if separator == SPACES else separator
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _count_numbers(cells: list[str], decimal: str) -> int:
    return sum(NUMBERS[decimal].fullmatch(cell) is not None for cell in cells)


def _compute_numeric_fraction(lines: list[str], separator: str, decimal: str) -> float:
    # The later half, as a title or a header says nothing about how numbers are written.
    filled = [line for line in lines if line.strip()]
    cells = [
        cell
        for line in filled[len(filled) // 2 :]
        for cell in _split_line(line[:SAMPLE_LINE_LENGTH], separator)
        if cell
    ]
    return _count_numbers(cells, decimal) / max(len(cells), 1)


def _reject_thousands(sample: list[list[str]]) -> None:
    commas = [cell for cells in sample for cell in cells if "," in cell and _count_numbers([cell], ",")]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise ValueError(f"The comma in {commas[0]!r} could mark decimals or thousands. Use decimal points.")


def find_table(
    sample: list[list[str]], separator: str = ",", decimal: str = "."
) -> tuple[list[str], int] | None:
    """Return the column names, if any, and the first line of data. None if there are no numbers."""
    sample = [cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)] for cells in sample]
    numbers = [_count_numbers(cells, decimal) for cells in sample]
    shapes = Counter(
        (len(cells), count) for cells, count in zip(sample[::-1], numbers[::-1], strict=True) if count
    )
    if not shapes:
        return None
    width, typical_count = shapes.most_common(1)[0][0]
    first = next(
        i for i, cells in enumerate(sample) if len(cells) >= width and 2 * numbers[i] > typical_count
    )
    if _is_numbered_header(sample[first:], decimal):
        return sample[first], first + 1

    above = [i for i in range(first) if any(sample[i])]
    headers = [i for i in above if len(sample[i]) >= width and not numbers[i]]
    if separator == SPACES:
        # Here a title falls into cells too.
        headers = [i for i in headers if len(sample[i]) == width]
    if not headers:
        _reject_short_header(sample[above[-1]] if above else [], width, separator)
        return [], next(
            (i for i in above if _count_numbers(sample[i][:1], decimal) and len(sample[i]) > 1), first
        )
    # Of two header lines, the other one holds units or the names of groups.
    names = max((sample[i] for i in headers), key=lambda cells: (_has_role(cells), len(set(cells) - {""})))
    data = [i for i in above if i > headers[-1] and numbers[i]]
    return names, data[0] if data else first


def _is_numbered_header(lines: list[list[str]], decimal: str) -> bool:
    """Whether the first line is "0,1,2", as pandas names the columns of an array."""
    digits = [cell for cell in lines[0] if _count_numbers([cell], decimal)]
    if digits != [str(index) for index in range(len(digits))]:
        return False
    below = [pair for cells in lines[1:] for pair in zip(lines[0], cells, strict=False)]
    is_named = any(
        not _count_numbers([top], decimal) and _count_numbers([cell], decimal) for top, cell in below
    )
    return is_named or any(top in digits and decimal in cell for top, cell in below)


def _reject_short_header(cells: list[str], width: int, separator: str) -> None:
    is_header = len(cells) > 1 and (_has_role(cells) or separator != SPACES)
    if is_header and not any(_count_numbers([cell], ".") for cell in cells):
        raise ValueError(
            f"The line above the numbers names {len(cells)} columns, {cells}, but the rows have {width}. "
            "Name every column, and don't use the separator inside numbers or names."
        )


def _has_role(cells: list[str]) -> bool:
    return any(get_role(cell).kind for cell in cells)
