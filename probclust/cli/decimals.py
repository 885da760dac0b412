"""Settles which decimal mark a column of text has."""

from probclust.cli.numerals import MARK_NAMES, OTHER_MARK, Numerals
from probclust.cli.table import Table
from probclust.errors import InputError


def refuse_other_mark(table: Table, column: int, scan: Numerals, mark: str) -> None:
    misfits = scan.is_number & ~scan.fits[mark]
    if misfits.any():
        raise InputError(
            f"{table.describe_cell(int(misfits.argmax()), column)} is not a number with a decimal "
            f"{MARK_NAMES[mark]}, as the column is read. Correct it, or set --decimal"
        )


def decimal_mark(table: Table, column: int, scan: Numerals, file_marks: set[str], notes: list[str]) -> str:
    """The column's own cells decide, then the rest of the file. Alone, 1,234 may be read either way."""
    mark = max(OTHER_MARK, key=scan.evidence)
    has_comma = scan.holds(",")
    ambiguous = has_comma | scan.holds(".")
    if scan.evidence(mark) or not ambiguous.any():
        return mark
    cell = table.describe_cell(int(ambiguous.argmax()), column)
    if len(file_marks) == 1:
        (mark,) = file_marks
        if scan.holds(OTHER_MARK[mark]).any():
            notes.append(f"Read as thousands, as other columns have a decimal {MARK_NAMES[mark]}: {cell}.")
        return mark
    # Semicolons come from the countries that write a thousand as 1.000.
    if has_comma.any() or file_marks or table.separator == ";":
        raise InputError(f"{cell} may have decimals or thousands. Pass --decimal . or --decimal ,")
    notes.append(f"Read with a decimal point (pass --decimal , if these are thousands): {cell}.")
    return "."
