"""EDGE_WEIGHT_SECTION, in each of TSPLIB's nine layouts."""

import numpy as np

from rlrun.domains.routing.files.sections import Sections
from rlrun.domains.routing.files.text import bad_file, number
from rlrun.domains.routing.instance import MAX_MAGNITUDE
from rlrun.errors import did_you_mean

SECTION = "EDGE_WEIGHT_SECTION"
# (in the lower triangle, with the diagonal). One triangle by columns is the other by rows.
TRIANGLES = {
    "LOWER_ROW": (True, False),
    "UPPER_COL": (True, False),
    "LOWER_DIAG_ROW": (True, True),
    "UPPER_DIAG_COL": (True, True),
    "UPPER_ROW": (False, False),
    "LOWER_COL": (False, False),
    "UPPER_DIAG_ROW": (False, True),
    "LOWER_DIAG_COL": (False, True),
}


def read_matrix(file: Sections, count: int) -> np.ndarray:
    """The [N, N] matrix, with a zero diagonal."""
    layout = file.word("EDGE_WEIGHT_FORMAT")
    layouts = ["FULL_MATRIX", *TRIANGLES]
    if layout not in layouts:
        hint = did_you_mean(layout, layouts) or f" Use one of {', '.join(layouts)}."
        reason = f"an EXPLICIT file needs a matrix layout, and EDGE_WEIGHT_FORMAT is {layout or 'missing'}."
        raise file.error(reason + hint, "EDGE_WEIGHT_FORMAT")
    if SECTION not in file.rows:
        raise file.error(f"{SECTION} is missing. Is the file cut short?")
    given = np.ones((count, count), dtype=bool)
    if layout in TRIANGLES:
        lower, diagonal = TRIANGLES[layout]
        given = np.tri(count, k=0 if diagonal else -1, dtype=bool)
        given = given if lower else given.T
    rows = [_weights(file, line, text) for line, text in file.rows[SECTION]]
    ends = np.cumsum([0, *map(len, rows)])
    if ends[-1] != given.sum():
        cause = "Is the file cut short, or DIMENSION wrong?" if ends[-1] < given.sum() else "Check both."
        raise file.error(
            f"{SECTION} has {ends[-1]:,} weights, but {layout} at DIMENSION {count} has {given.sum():,}. {cause}",
            SECTION,
        )
    matrix = np.zeros((count, count))
    matrix[given] = np.concatenate([np.zeros(0), *rows])
    if layout in TRIANGLES:
        matrix.T[given] = matrix[given]
    np.fill_diagonal(matrix, 0.0)

    def line_of(row: int, column: int) -> int:
        place = given.ravel()[: row * count + column].sum()
        return file.rows[SECTION][int(np.searchsorted(ends, place, side="right")) - 1][0]

    if (negative := given & (matrix < 0)).any():
        i, j = divmod(int(negative.argmax()), count)
        raise bad_file(file.path, f"the weight {matrix[i, j]:.15g} is negative.", line_of(i, j))
    return matrix


def _weights(file: Sections, line: int, text: str) -> np.ndarray:
    words = text.split()
    try:
        weights = np.array(words, dtype=float)
        if (np.abs(weights) <= MAX_MAGNITUDE).all():
            return weights
    except ValueError:
        pass
    # The slow way names the culprit.
    return np.array([number(word, "a weight", file.path, line) for word in words])
