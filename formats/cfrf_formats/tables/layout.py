"""Finding a text table's separator, header and first row from its first records."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from cfrf_formats.tables.cells import (
    Notation,
    column_key,
    looks_like_number,
    name_key,
    reads_as_number,
    rise_by_one,
)
from cfrf_formats.tables.imprecise import is_range
from cfrf_formats.tables.records import SPACES, Block, Record, split_records
from cfrf_formats.tables.table import SAMPLE_ROWS, Expected, Options, TableError

#: On a tie the earlier wins: the others seldom stand inside a value, as a comma does.
_SEPARATORS = "\t;|,"
_SAMPLE_FIELDS = 50_000
_MAX_TITLES = 100
_SEPARATOR_LINE = re.compile(r'"?sep=([\t;|,])"?[\t;|,]*\n', re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[]\D.*[)\]]|[%°$€£-]|°[cfk]|units?|years?|days?|hours?|min|sec|deg|pcs|ppm|rpm|bar|usd|eur"
    r"|lbs?|ft|[kcmμn]?(g|m|s|l|v|a|w|wh|hz|pa|mol)[23]?(/\w+)?"
)
_COUNTER = re.compile(r"[^,]*(id|index|no|nr|number|row)\W*,")
_YEARS = range(1900, 2100)
_is_no_number = Notation().is_no_number


@dataclass
class Layout:
    separator: str
    header: list[str] | None
    width: int
    first_line: int
    sample: list[list[str]]
    categories: frozenset[str]
    #: The rows, but not the header, end in a separator. `width` counts the empty field after it.
    ends_in_separator: bool = False
    notices: list[str] = field(default_factory=list)


def find_layout(name: str, block: Block, options: Options, expected: Expected) -> Layout:
    separator = options.separator
    if stated := _SEPARATOR_LINE.match(block.text):
        separator, block = separator or stated[1], block.from_line(2)
    if options.header:
        block = block.from_line(max(options.header, block.first_line))
    block = Block(block.first_line, "".join(block.lines()[: 10 * SAMPLE_ROWS]))
    split = _Split(block, separator, expected) if separator else _best_split(block, expected)
    if not any(cell.strip(_SEPARATORS) for record in split.records for cell in record.fields):
        raise TableError(_why_no_records(name, block, options))
    top = _Top(name, split, expected)
    if options.header is None:
        header, start = top.find_header()
    else:
        header, start = (0, 1) if options.header else (None, top.count_titles())
    if header is None:
        start = next(filter(top.may_be_row, range(start)), start)
    elif top.is_units(start):
        start += 1
    layout = _lay_out(split, header, start, block, expected)
    if header is not None and options.header is None and not top.is_surely_header(header):
        layout.notices.append(
            f"Took line {split.records[header].line} of {name} for the column names. If it is a "
            "row, pass --header 0."
        )
    skipped = [record.line for i, record in enumerate(split.records[:start]) if i != header]
    if skipped:
        lines = f"line{'s' * (len(skipped) > 1)} {', '.join(map(str, skipped))}"
        layout.notices.insert(0, f"Skipped {lines} of {name}: titles or units, not rows.")
    return layout


def _why_no_records(name: str, block: Block, options: Options) -> str:
    if block.text.strip(' \n"' + _SEPARATORS):
        return (
            f"{name} is not a table: its first cell is too long, or opens a quote it never closes."
        )
    if options.header:
        return f"{name} has nothing on line {options.header}, which --header names."
    return f"{name} is empty."


class _Split:
    """The first records that are not empty, under one separator."""

    def __init__(self, block: Block, separator: str, expected: Expected) -> None:
        self.separator = separator
        self.records: list[Record] = []
        n_fields = 0
        filled = (record for record in split_records(block, separator) if not record.is_empty)
        for line, fields in islice(filled, SAMPLE_ROWS):
            self.records.append(Record(line, [cell.strip() for cell in fields]))
            n_fields += len(fields)
            if n_fields > _SAMPLE_FIELDS and len(self.records) > 20:
                break
        widths = [len(record.fields) for record in self.records]
        later = Counter(reversed(widths[(len(widths) - 1) // 2 :]))
        self.width = max(later, key=lambda width: (later[width], widths.count(width)), default=0)
        self.rows = [record.fields for record in self.records if len(record.fields) == self.width]
        self.is_even = bool(widths) and set(widths[widths.index(self.width) :]) == {self.width}
        #: How many of the expected names each record holds.
        self.n_names = [
            len(expected.names.intersection(map(column_key, _names(record, separator))))
            for record in self.records
        ]

    def merit(self) -> tuple[int, int, int]:
        cells = [cell for row in self.rows[-10:] for cell in row]
        n_numbers = sum(looks_like_number(cell) or _is_no_number(cell) for cell in cells)
        return max(self.n_names), len(self.rows), n_numbers


def _names(record: Record, separator: str) -> list[str]:
    """numpy.savetxt writes "# " before the header. "# of rooms" is a name."""
    first, *others = record.fields
    if first == "#" and separator == SPACES:
        return others
    return [re.sub(r"^# (?=\S+$)", "", first), *others]


def _best_split(block: Block, expected: Expected) -> _Split:
    splits = [_Split(block, mark, expected) for mark in _SEPARATORS if mark in block.text]
    fitting = [split for split in splits if split.width > 1 or max(split.n_names, default=0) > 1]
    best = max(fitting, key=_Split.merit, default=None)
    lone = _Split(block, next((m for m in _SEPARATORS if m not in block.text), ","), expected)
    if expected.may_be_one_column and _is_one_column(block, best, expected):
        return lone
    if (best is None or best.separator in "\t,") and re.search("[ \t]", block.text):
        spaced = _Split(block, SPACES, expected)
        if spaced.width > 1 and (best is None or _is_aligned(block, spaced, best)):
            return spaced
    return best or lone


def _is_one_column(block: Block, best: _Split | None, expected: Expected) -> bool:
    keys = [key for line in block.lines() if (key := name_key(line).strip('"'))] or [""]
    header = next((i for i, key in enumerate(keys) if column_key(key) in expected.names), None)
    if header is not None and best is None:
        return True
    first, *below = keys[header or 0 :]
    is_known = header is not None or first in expected.categories
    return (is_known or not re.search("[ ;|,]", first)) and all(
        key in expected.categories or reads_as_number(key) or _is_no_number(key) for key in below
    )


def _is_aligned(block: Block, spaced: _Split, best: _Split) -> bool:
    """Whether spaces part the fields, and commas are decimal marks or tabs mere padding."""
    if max(spaced.n_names) != max(best.n_names):
        return max(spaced.n_names) > max(best.n_names) and spaced.is_even
    if best.separator == "\t":
        is_padded = "\t\t" in block.text and len(spaced.rows) > len(best.rows)
        cells = [cell.split() for cell in best.rows[-1]]
        is_mixed = any(len(words) > 3 and all(map(looks_like_number, words)) for words in cells)
        return spaced.is_even and (is_padded or is_mixed)
    rows = block.from_line(spaced.records[len(spaced.records) // 2].line).text
    unquoted = re.sub(r'(?<!\S)"[^"\n]*"(?!\S)', "", rows).split()
    return all(looks_like_number(cell) and cell[-1] != "," for cell in unquoted if "," in cell)


class _Top:
    """Tells titles, names and rows apart by how they differ from the records below."""

    def __init__(self, name: str, split: _Split, expected: Expected) -> None:
        self._name, self._split, self._expected = name, split, expected
        self._records = [record.fields for record in split.records]
        lower = split.rows[len(split.rows) // 2 :]
        self._is_numeric = [_mostly_numbers(cells) for cells in zip(*lower, strict=True)]
        self._counts = [Counter(cells) for cells in zip(*split.rows, strict=True)]

    def find_header(self) -> tuple[int | None, int]:
        """Return the header's index among the records, if there is one, and the first row's."""
        n_names = self._split.n_names
        if 2 * max(n_names) > len(self._expected.names):
            fitting = [i for i, count in enumerate(n_names) if count == max(n_names)]
            header = next((i for i in fitting if not self._is_title(i)), fitting[0])
            # Names such as 0 and 1 may turn up as values anywhere in a file with no header.
            if header <= self.count_titles() or not any(map(self._is_row, range(header))):
                return header, header + 1
        start = self._header_after_gap() or self.count_titles()
        if not self._is_header(start):
            return None, start
        # Above the names may stand a sparser row of group names.
        while self._fullness(start + 1) > self._fullness(start) and self._is_header(start + 1):
            start += 1
        return start, start + 1

    def count_titles(self) -> int:
        return next((i for i in range(len(self._records)) if not self._is_title(i)), 0)

    def may_be_row(self, index: int) -> bool:
        """With no header below it, a line is a title only if it is no row, even a short one."""
        fields = self._records[index]
        n_words, n_numbers = self._among_numbers(index)
        if len(fields) == self._split.width and not n_words:
            return True
        is_prose = self._split.separator == SPACES or fields[0].startswith("#")
        return n_numbers > 0 and not is_prose

    def is_surely_header(self, index: int) -> bool:
        n_words, n_numbers = self._among_numbers(index)
        return self._split.n_names[index] > 0 or n_words > 0 == n_numbers

    def _header_after_gap(self) -> int | None:
        """Titles may be as wide as the table. An empty line then sets them off."""
        records = self._split.records[:_MAX_TITLES]
        for index, (above, record) in enumerate(pairwise(records), 1):
            if self._among_numbers(index - 1)[1] or self._has_categories(index - 1):
                return None
            is_set_off = record.line > above.line + 1 and not self._is_title(index)
            if is_set_off and self._is_header(index) and not self.is_units(index):
                return index
        return None

    def is_units(self, index: int) -> bool:
        if index >= len(self._records) - 1:
            return False
        cells = [cell for cell in self._records[index] if cell]
        n_words, _ = self._among_numbers(index)
        keys = set(map(name_key, cells))
        return n_words > 0 and all(map(_UNIT.fullmatch, keys)) and not self._has_categories(index)

    def _fullness(self, index: int) -> int:
        return sum(map(bool, self._records[index])) if index < len(self._records) else 0

    def _among_numbers(self, index: int) -> tuple[int, int]:
        """Count a record's words and numbers in the columns that hold numbers."""
        pairs = zip(self._records[index], self._is_numeric, strict=False)
        cells = [cell for cell, is_numeric in pairs if is_numeric and not _is_no_number(cell)]
        n_numbers = sum(map(_is_numeric, cells))
        return len(cells) - n_numbers, n_numbers

    def _has_categories(self, index: int) -> bool:
        """Whether at least half of a record's words are known, or recur in their columns."""
        columns = zip(self._records[index], self._counts, self._is_numeric, strict=False)
        recurs = [
            counts[cell] > 1 or _is_no_number(cell) or name_key(cell) in self._expected.categories
            for cell, counts, is_numeric in columns
            if cell and not is_numeric
        ]
        return any(recurs) and 2 * sum(recurs) >= len(recurs)

    def _is_row(self, index: int) -> bool:
        has_values = self._among_numbers(index)[1] > 0 or self._has_categories(index)
        return has_values and not self._is_title(index)

    def _is_title(self, index: int) -> bool:
        fields, width = self._records[index], self._split.width
        if fields[0].startswith("#") and not _is_no_number(fields[0]):
            following = range(index + 1, min(index + 2, len(self._records)))
            if any(self._records[i][0].startswith("#") for i in following) and index < _MAX_TITLES:
                return self._records[-1][0][:1] != "#"
            if any(map(self._is_header, following)):
                return True
        if len(_names(Record(0, fields), self._split.separator)) == width:
            n_used = sum(len(counts) > 1 + ("" in counts) for counts in self._counts)
            is_sparse = 2 * self._fullness(index) <= n_used
            has_numbers_only = self._among_numbers(index)[0] == 0 < self._among_numbers(index)[1]
            if not is_sparse or (has_numbers_only and not self._header_follows(index)):
                return False
        elif abs(len(fields) - width) == 1 and len(fields) > 1 and not self._header_follows(index):
            return False
        first = next(cell for cell in fields if cell)
        is_value = looks_like_number(first) or _is_no_number(first) or self._has_categories(index)
        return not is_value or self._header_follows(index)

    def _header_follows(self, index: int) -> bool:
        """Whether the next full record has nothing but words over the columns of numbers."""
        for below in range(index + 1, len(self._records)):
            if self._fullness(below) >= max(self._split.width - 1, self._fullness(index) + 1):
                n_words, n_numbers = self._among_numbers(below)
                return n_words > 0 == n_numbers and not self.is_units(below)
        return False

    def _is_header(self, index: int) -> bool:
        fields = self._records[index]
        if self._counts_columns(index):
            return True
        if len(fields) != self._split.width or len(self._records) == 1:
            has_values = any(map(reads_as_number, fields)) or self._has_categories(index)
            return not has_values
        n_words, n_numbers = self._among_numbers(index)
        if n_words or n_numbers:
            is_wordy = n_words > n_numbers or (n_words > 0 and self._header_follows(index))
            return is_wordy and not (n_numbers and self._has_categories(index))
        n_values = sum(_is_no_number(cell) or reads_as_number(cell) for cell in fields if cell)
        return 2 * n_values < self._fullness(index) and not self._has_categories(index)

    def _counts_columns(self, index: int) -> bool:
        """Whether a record is 0, 1, 2 as pandas heads a bare array. Ask if it may be a row too."""
        line, fields = self._split.records[index]
        digits = {p: cell for p, cell in enumerate(fields) if looks_like_number(cell)}
        if not rise_by_one(list(digits.values())):
            return False
        rows = [row for row in self._split.rows if row is not fields and len(row) > max(digits)]
        below = [[row[p] for row in rows] for p in digits if rows]
        fractional = [cells for cells in below if _are_fractional(cells)]
        first = int(digits[min(digits)])
        if first == 0:
            has_index = fields[0] == "" and not _are_fractional([row[0] for row in rows])
            pads_whole_numbers = any(x.endswith((".0", ",0")) for xs in fractional for x in xs)
            if has_index or pads_whole_numbers or len(fractional) == len(digits) > 2:
                return True
            is_doubtful = bool(fractional) or len(digits) > 3
        else:
            is_doubtful = len(digits) > 2 and (first in _YEARS or len(fractional) > 1)
        if is_doubtful and rows:
            raise TableError(
                f"{self._name}, line {line}: {first}, {first + 1} and so on could be column names "
                f"or a row. Say which with --header {line}, or --header 0 for no header."
            )
        return False


def _are_fractional(cells: Sequence[str]) -> bool:
    numbers = list(filter(looks_like_number, cells))
    return bool(numbers) and not any(cell.lstrip("-").isdecimal() for cell in numbers)


def _is_numeric(cell: str) -> bool:
    return reads_as_number(cell) or is_range(cell)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not _is_no_number(cell)]
    return 2 * sum(map(_is_numeric, present)) > len(present)


def _lay_out(
    split: _Split, header_index: int | None, start: int, block: Block, expected: Expected
) -> Layout:
    below = split.records[start:]
    if header_index is None:
        rows = [record.fields for record in below if len(record.fields) == split.width]
        first_line = below[0].line if start else block.first_line
        return Layout(split.separator, None, split.width, first_line, rows, expected.categories)
    header = _names(split.records[header_index], split.separator)
    last_above = split.records[start - 1]
    spans = split_records(block.from_line(last_above.line), split.separator)
    after = next(islice(spans, 1, None), None)
    first_line = after.line if after else block.first_line + block.text.count("\n")
    layout = Layout(split.separator, header, len(header), first_line, [], expected.categories)
    if below:
        tops = (
            block.from_line(record.line).text for record in (split.records[header_index], below[0])
        )
        _fit_header_to_rows(layout, header, below, *(text.partition("\n")[0] for text in tops))
    layout.sample = [record.fields for record in below if len(record.fields) == layout.width]
    return layout


def _fit_header_to_rows(
    layout: Layout, header: list[str], rows: list[Record], header_text: str, row_text: str
) -> None:
    """Allow the three usual reasons for a header that is one field shorter or longer."""
    [(width, _)] = Counter(len(row.fields) for row in rows).most_common(1)
    even = [row.fields for row in rows if len(row.fields) == width]
    if width == len(header) - 1 and not header[-1]:
        header.pop()
    elif width == len(header) + 1 and not any(fields[-1] for fields in even):
        header.append("")
        layout.ends_in_separator = True
    elif width == len(header) + 1 and _are_row_names(
        [row[0] for row in even], layout, header_text, row_text
    ):
        header.insert(0, "")
        layout.notices.append("The header is one field short, so each row starts with its name.")
    layout.width = len(header)


def _are_row_names(cells: list[str], layout: Layout, header_text: str, row_text: str) -> bool:
    """R's write.table gives row names no heading. Anything less sure is a row that is too long."""
    if len(set(cells)) < len(cells):
        return False
    if row_text.startswith('"') and header_text.count('"') >= 2 * layout.width:
        return row_text.count('"') <= 2 * layout.width + 1 or rise_by_one(cells)
    if rise_by_one(cells):
        # Under a name such as id, the numbers have their heading, and a comma split some value.
        return layout.separator != "," or not _COUNTER.match(column_key(header_text))
    return len(cells) > 1 and layout.separator == "\t" and not any(map(looks_like_number, cells))
