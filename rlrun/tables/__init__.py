"""The one reader of users' text files. Whatever it cannot read is a UsageError that names the file and the line.

`split_table` gives rows of cells, for tables of numbers; `decimal_mark` and `to_number` read the cells.
`columns.read_columns` streams chosen columns of a long table into arrays.
`read_records` gives named fields with their exact text, from CSV or JSON Lines.
`write_csv` and `printable` keep that text harmless in spreadsheets and terminals.
"""

from rlrun.tables.cells import HEADER_SEARCH_ROWS, TOTAL, Row, Table, cell_at, column_at, split_table
from rlrun.tables.numbers import MARKS, TRUTH, decimal_mark, is_ambiguous, is_number, to_number, to_numbers
from rlrun.tables.output import inert, printable, write_csv
from rlrun.tables.records import JSON_SUFFIXES, Record, read_records
from rlrun.tables.text import bad_file, read_text, split_lines

__all__ = [
    "HEADER_SEARCH_ROWS",
    "JSON_SUFFIXES",
    "MARKS",
    "TOTAL",
    "TRUTH",
    "Record",
    "Row",
    "Table",
    "bad_file",
    "cell_at",
    "column_at",
    "decimal_mark",
    "inert",
    "is_ambiguous",
    "is_number",
    "printable",
    "read_records",
    "read_text",
    "split_lines",
    "split_table",
    "to_number",
    "to_numbers",
    "write_csv",
]
