"""Parse a label table from text: delimited, with or without a header, or JSON."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import charset_normalizer

from dctoolkit.data.class_names import cell_label, plain_labels
from dctoolkit.data.image_files import EXTENSIONS
from dctoolkit.data.tables.locate import Locator
from dctoolkit.data.tables.table import Table
from dctoolkit.errors import DataError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_ROWS = 200
_NAME_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, EXTENSIONS))}))\s+(.+)", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number, and its cells."""


class NoImagesError(DataError):
    """The file is no label table for these images."""


def to_text(data: bytes, name: str) -> str:
    found = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Its own ranking goes by language, and takes short labels in valid UTF-8 for another encoding.
    best = min(found, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if best is None or (best.encoding == "cp1252" and re.search(rb"[\x80-\xff]{3}|\0", data)):
        raise DataError(f"{name} is not UTF-8, UTF-16 or Western text; save it as 'CSV UTF-8'")
    return str(best)


def parse_table(text: str, name: str, locator: Locator) -> Table:
    """The delimiter, and where the rows begin, are those with which cells name image files."""
    if name.lower().endswith(("json", "jsonl")):
        return _from_json(text, name)

    def score(delimiter: str) -> tuple[int, int]:
        try:
            rows = list(islice(_rows(text, delimiter, name), _SAMPLE_ROWS))
        except DataError:
            return 0, 0
        hits = [len(cells) for _, cells in rows if any(map(names_a_file, cells))]
        return len(hits), sum(count > 1 for count in hits)

    # Plain paths are tried first, since a search for bare names lists all of the table's folder.
    for names_a_file in (locator.is_a_path, locator.names_a_file):  # noqa: B007
        if score(delimiter := max(",;\t| ", key=score))[0]:
            break
    rows = list(_rows(text, delimiter, name))
    starts = (
        i for i, (_, cells) in enumerate(rows[:_SAMPLE_ROWS]) if any(map(names_a_file, cells))
    )
    if len(rows) < 2:
        raise NoImagesError(f"{name} lists no training images")
    if (start := next(starts, None)) is None:
        first = f", which begins {delimiter.join(rows[0][1]):.80}," if rows else ""
        raise NoImagesError(
            f"no column of {name}{first} names image files in its folder or below; "
            "say where they are with --image-folder"
        )
    if start == 0 and _is_header(rows, names_a_file):
        start = 1
    while start and _is_data(rows[start - 1][1], rows[start:]):  # the first files may be missing
        start -= 1
    width = len(rows[start][1])
    if start > 1 and not any(cell[:1].isalnum() for cell in rows[start - 1][1]):
        del rows[(start := start - 1)]  # a rule or a row of units, under the header
    header = rows[start - 1][1] if start and len(rows[start - 1][1]) > 1 else [""] * width
    return _from_rows(name, header, [row for row in rows[start:] if row[1] != header])


def _rows(text: str, delimiter: str, name: str) -> Iterator[Row]:
    """The rows that hold anything, without comments and without empty cells at their ends."""
    lines = io.StringIO(text, newline=None)
    if delimiter == " ":
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and line[0] != "#":
                match = _NAME_FIRST.fullmatch(line)
                rest = match and (match[2].split() if re.search(r"\d", match[2]) else [match[2]])
                yield number, [match[1], *rest] if match and rest else line.split()
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (len(cells) == 1 and cells[0].startswith(("#", "sep="))):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{name} line {reader.line_num}: {error}") from error


def _is_header(rows: list[Row], names_a_file: Callable[[str], bool]) -> bool:
    """Whether a first row that names a file is a header all the same, such as `id,0,1,2`."""
    if len(rows) < 3:
        return False
    hits = [{i for i, cell in enumerate(cells) if names_a_file(cell)} for _, cells in rows[:3]]
    return bool((hits[1] & hits[2]) - hits[0]) and not _is_data(rows[0][1], rows[1:])


def _is_data(cells: list[str], below: list[Row]) -> bool:
    """Whether a row above the first that names a file is like the rows below, and no header."""
    if any(cell.lower().endswith(EXTENSIONS) for cell in cells):
        return len(cells) > 1 or " " not in cells[0]
    if len(cells) != len(below[0][1]) or cells == list(map(str, range(len(cells)))):  # by pandas
        return False
    pairs = list(zip(cells, below[0][1], strict=True))
    digits_alike = all(bool(re.search(r"\d", a)) == bool(re.search(r"\d", b)) for a, b in pairs)
    recurs = any(
        row[i : i + 1] == [cell] for _, row in below[:5000] for i, cell in enumerate(cells)
    )
    return digits_alike and recurs


def _from_rows(name: str, header: list[str], rows: list[Row]) -> Table:
    for line, cells in rows:
        if len(cells) > len(header):
            raise DataError(
                f"{name} line {line} has more cells than the first; quote a value that holds a "
                "delimiter, and give an image one label"
            )
        cells += [""] * (len(header) - len(cells))
    columns: dict[str, Any] = {}
    for index, title in enumerate(header):
        title = title if title and title not in columns else f"{title} {index + 1}".lstrip()
        columns[title] = [cells[index] for _, cells in rows]
    return Table(name, columns, lambda row: f"{name} line {rows[row][0]}")


def _from_json(text: str, name: str) -> Table:
    """One record to a line, a list of records, or one mapping from file names to labels."""
    try:
        if re.match(r"\s*\{.*\}\s*[\r\n]\s*\{", text):
            records = [json.loads(line) for line in re.split(r"[\r\n]", text) if line.strip()]
        else:
            records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is not valid JSON: {error}") from error
    if isinstance(records, dict):
        records = [{"file": key, "label": label} for key, label in records.items()]
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise NoImagesError(f"{name} must hold records, or map each file's name to its label")
    titles = dict.fromkeys(title for record in records for title in record)
    columns: dict[str, Any] = {title: [r.get(title) for r in records] for title in titles}
    return Table(name, columns, lambda row: f"{name} record {row + 1}")


def as_labels(cells: Any) -> list[Any]:
    """Cells as text, so that classes are numbered as folders of those names would be."""
    plain = plain_labels(cells)
    return [cell_label(str(cell)) if isinstance(cell, int | str) else cell for cell in plain]
