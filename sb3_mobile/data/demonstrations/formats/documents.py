"""JSON, JSON Lines and spreadsheets."""

import json
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.frames import DATE_PATTERN
from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.text import SAMPLE_LINE_COUNT, find_table, name_columns
from sb3_mobile.extras import import_extra


def read_json(file: IO[bytes]) -> Any:
    """Read one document or one for each line. Flat records and `to_json` layouts become a DataFrame."""
    import pandas as pd

    text = file.read().decode("utf-8-sig", errors="replace")
    try:
        try:
            content = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            # JSON Lines. One call is several times faster than one for each line.
            content = json.loads("[" + ",\n".join(filter(str.strip, re.split("[\r\n]", text))) + "]")
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from error
    if isinstance(content, dict) and content.keys() - {"index"} == {"columns", "data"}:
        return pd.DataFrame(content["data"], columns=content["columns"])
    if (
        isinstance(content, dict)
        and content
        and all(_is_flat(column) and "0" in column for column in content.values())
    ):
        return pd.DataFrame(content)
    if isinstance(content, list) and content and all(type(row) is dict for row in content):
        has_date = any(isinstance(cell, str) and re.match(DATE_PATTERN, cell) for cell in content[0].values())
        return pd.DataFrame(content) if has_date or _is_flat(content[0]) else content
    return content


def _is_flat(record: Any) -> bool:
    return isinstance(record, dict) and not any(isinstance(value, list | dict) for value in record.values())


def read_workbook(path: Path, limit: SizeLimit, context: Any) -> Any:
    """Read each sheet that holds a table of numbers. Several sheets are several episodes."""
    import pandas as pd

    calamine = import_extra("python_calamine", "excel")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limit.count_stored(sum(member.file_size for member in archive.infolist()))
    else:
        limit.count_stored(path.stat().st_size)
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in workbook.sheet_names
            }
    except calamine.CalamineError as error:
        raise ValueError(f"It is not a readable workbook ({error}).") from error
    frames = {}
    for name, rows in sheets.items():
        location = find_table([[str(cell).strip() for cell in row] for row in rows[:SAMPLE_LINE_COUNT]])
        if location is not None and len(rows) - location[1] > 1:
            body = pd.DataFrame(rows[location[1] :]).replace("", np.nan).infer_objects()
            frames[name] = name_columns(body, location[0])
    if not frames:
        raise ValueError("It is empty, or no sheet has rows of numbers.")
    largest = max(frames.values(), key=len)
    names = [name for name, frame in frames.items() if set(frame.columns) == set(largest.columns)]
    context.add_note("Read the sheets {}.", names)
    context.add_note(
        "Ignored the sheets {}: other columns than the longest sheet.", [n for n in sheets if n not in names]
    )
    return largest if len(names) == 1 else [frames[name] for name in names]
