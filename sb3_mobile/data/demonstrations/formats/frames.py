"""pandas DataFrames, and the parsing of their text cells."""

import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.table import Table, get_shape
from sb3_mobile.data.demonstrations.names import find_names, normalize_name

if TYPE_CHECKING:
    import pandas as pd

MISSING_WORDS = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
BOOLEAN_WORDS = {"true": "1", "false": "0"}
DATE_PATTERN = r"\d+:\d\d|\d+([-/.])\d+\1\d+|\d+ [a-z]{3,} \d{4}"
RESTART_COLUMN = "is_last (index restarts)"


def convert_frame(frame: pd.DataFrame) -> Table:
    import pandas as pd

    is_named = any(name is not None and name not in frame.columns for name in frame.index.names)
    if is_named or (frame.index.dtype.kind in "mM" and frame.index.name is None):
        frame = frame.reset_index(names=None if is_named else "timestamp", allow_duplicates=True)
    if frame.empty:
        raise ValueError("The table is empty: it has no rows of observations.")
    decimal, counts = frame.attrs.get("decimal", "."), Counter[Any]()
    columns: dict[Any, Any] = {}
    for label, column in frame.items():
        name = "/".join(map(str, label)).strip("/") if isinstance(label, tuple) else label
        columns[f"{name} #{counts[name] + 1}" if counts[name] else name] = column
        counts[name] += 1
    # pd.concat keeps the index of each frame that it joins.
    index = frame.index.get_level_values(-1)
    if (
        index.dtype.kind == "i"
        and not index.is_monotonic_increasing
        and index[0] == 0
        and (index[1:] == 0).any()
    ):
        columns[RESTART_COLUMN] = pd.Series(np.roll(index == 0, -1))
    names = {normalize_name(name): name for name in columns}

    def read_column(name: Any) -> Any:
        values = convert_series(columns[name], decimal)
        if (nanoseconds := normalize_name(name).removesuffix("sec") + "nanosec") in names:  # A ROS stamp.
            return values + 1e-9 * convert_series(columns[names[nanoseconds]], decimal)
        if normalize_name(name) == "time" and "date" in names and np.asarray(values).dtype.kind == "m":
            dates = convert_series(columns[names["date"]], decimal)
            return dates + values if dates.dtype.kind == "M" else values
        return values

    table = Table(columns, read_column, has_header=True)
    if any(len(get_shape(columns[name].iloc[0])) > 1 for name in find_names(columns, "obs")):
        return Table(columns, lambda name: columns[name].tolist())  # Each cell holds a whole episode.
    return table


def convert_series(column: pd.Series, decimal: str = ".") -> Any:
    """Return numbers, dates or lists. Cells that are none of these stay text, in an object array."""
    import pandas as pd

    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return column.to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "M":
        return column.dt.tz_convert(None).to_numpy()
    if not len(present := column.dropna()):
        return np.full(len(column), np.nan)
    if isinstance(present.iloc[0], np.ndarray | list | tuple | dict):
        placeholder = np.full(get_shape(present.iloc[0]), np.nan)
        return [
            placeholder if is_missing else cell
            for cell, is_missing in zip(column, column.isna(), strict=True)
        ]
    # Each distinct cell is parsed once.
    codes, distinct = pd.factorize(column.astype(object).where(column.notna(), ""))
    text = pd.Series(distinct).astype(str).str.strip()
    lowercase = text.str.lower()
    is_missing = lowercase.isin(MISSING_WORDS)
    sample = lowercase[~is_missing].iloc[:100]
    if sample.str.fullmatch(r"\[[-+\d.e,\s]+\]").mean() > 0.5:
        vectors = text.str.strip("[]").str.replace(",", " ").str.split()
        width = vectors.str.len().max()
        return [vectors[code] if not is_missing[code] else ["nan"] * width for code in codes]
    if (
        sample.str.match(DATE_PATTERN).mean() > 0.5
        and (dates := _parse_dates(text.mask(is_missing), column.name)) is not None
    ):
        return dates[codes]
    normalized = lowercase.replace(BOOLEAN_WORDS).str.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        normalized = normalized.str.translate(str.maketrans(",.", ".,"))
    numbers = pd.to_numeric(normalized.mask(is_missing), errors="coerce").astype(np.float64)
    if not (is_text := numbers.isna() & ~is_missing).any():
        return numbers.to_numpy()[codes]
    cells = numbers.astype(object).mask(is_text, text.map(_Text))
    return cells.to_numpy()[codes]


class _Text:
    """A cell that is not a number in its table's notation, even if float() accepts it: 1.234 among 1,5."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(self.text)


def _parse_dates(text: pd.Series, name: Any) -> np.ndarray | None:
    """Parse dates or times of day. Return None if the notation is unknown."""
    import pandas as pd

    def list_readings() -> Any:
        if text.dropna().iloc[:1].str.match(r"\d+:").all():
            yield pd.to_timedelta(text.where(text.str.count(":") > 1, text + ":00"), errors="coerce")
        elif text.dropna().iloc[:1].str.match(r"\d{4}").all():
            yield pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.tz_convert(None)
        else:
            for is_day_first in (False, True):
                yield pd.to_datetime(text, dayfirst=is_day_first, utc=True, errors="coerce").dt.tz_convert(
                    None
                )

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        best, *others = sorted(list_readings(), key=lambda dates: dates.isna().sum())
    if best.isna().all():
        return None
    if (is_invalid := best.isna() & text.notna()).any():
        raise ValueError(
            f"Column {name!r} has {text[is_invalid].iloc[0]!r}, which is not a date like its others."
        )
    for other in others:
        if (
            other.isna().sum() == best.isna().sum()
            and (differs := (other.diff() != best.diff()) & best.diff().notna()).any()
        ):
            raise ValueError(
                f"The date {text[differs].iloc[0]!r} in column {name!r} may have the day or the month first. "
                "Write dates as YYYY-MM-DD."
            )
    return best.to_numpy()
