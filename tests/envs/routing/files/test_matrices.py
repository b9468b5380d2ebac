import numpy as np
import pandas as pd
import pytest

from rlrun.envs.routing.files import read_instance
from rlrun.errors import UsageError


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "file.csv").write_text(text, encoding="utf-8")
        return read_instance(tmp_path / "file.csv", **options)

    return call


def times(count):
    return np.random.default_rng(count).integers(1, 40, (count, count)) * (1 - np.eye(count, dtype=int))


EXPORTS = {
    "plain": lambda frame: frame.to_csv(),
    "no index": lambda frame: frame.to_csv(index=False),
    "no header": lambda frame: frame.to_csv(header=False, index=False),
    "a title": lambda frame: "Minutes by van\n\n" + frame.to_csv(index=False),
    "final commas": lambda frame: frame.to_csv(index=False, lineterminator=",\n"),
    "floats": lambda frame: frame.astype(float).to_csv(index=False, sep=";", decimal=","),
    "empty diagonal": lambda frame: frame.where(frame > 0).to_csv(index=False),
    "numbered rows": lambda frame: frame.reset_index(drop=True).to_csv(),
    "numbered columns": lambda frame: frame.set_axis(range(len(frame)), axis=1).to_csv(),
    "edges": lambda frame: frame.stack().rename_axis(["from", "to"]).rename("minutes").to_csv(),
    "edges, unnamed": lambda frame: frame.stack().to_csv(),
    "edges, no header": lambda frame: frame.stack()[lambda costs: costs > 0].to_csv(header=False, sep=" "),
    "edges with an index": lambda frame: frame.stack().reset_index().to_csv(),
    "edges, German": lambda frame: frame.stack().rename_axis(["von", "nach"]).rename("km").to_csv(sep=";"),
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("count", [3, 4, 9])
def test_what_pandas_writes_is_read(read, export, named, count):
    names = [f"Stop{n}" for n in range(count)] if named else list(range(count))
    instance = read(EXPORTS[export](pd.DataFrame(times(count), names, names)))
    assert instance.distances.tolist() == times(count).tolist()
    assert export == "no header" or instance.names == list(map(str, names))


def test_an_edge_list_may_be_longer_than_any_list_of_points(read):
    frame = pd.DataFrame(times(150)).stack().rename_axis(["source", "target"])
    assert read(frame.to_csv()).distances.tolist() == times(150).tolist()


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_an_edge_list_has_any_delimiter(read, delimiter):
    assert read("from,to,km\nA,B,1\nB,A,2\n".replace(",", delimiter)).distances.tolist() == [[0, 1], [2, 0]]


def test_the_names_of_the_rows_need_not_come_first(read):
    instance = read("C,B,A,stop\n2,1,0,A\n4,0,3,B\n0,6,5,C\n")
    assert (instance.names, instance.distances.tolist()) == (["A", "B", "C"], [[0, 1, 2], [3, 0, 4], [5, 6, 0]])


def test_edges_in_one_direction_stand_for_both(read):
    instance = read("cost,to,from\n1,B,A\n2,C,A\n3,C,B\n")
    assert instance.distances.tolist() == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]
    assert "each stands for both" in instance.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to,km\nA,B,1\nB,A,2\nA,C,3\nB,C,4\nC,B,5\n", "no edge from C to A"),
        ("from,to,km\nA,B,1\nB,C,2\nC,D,3\n", "no edge from A to C"),
        ("from,to,km\nA,B,1\nB,A,2\nA,B,3\n", "line 4: the cost from A to B is 3 here and 1 above"),
        ("from,to,km\nA,B,1\nB,A,-2\n", "line 3: the cost from B to A is negative"),
        ("from,to,km\nA,B,1\nB,A,\n", "line 3: an edge's cost must be a finite number"),
        ("from,to,km,minutes\nA,B,1,5\nB,A,2,6\n", "any of the columns km, minutes"),
        ("from,to\nA,B\nB,A\n", "no column of costs"),
        ("0,1,2,3\n0,9,21,4\n14,0,27,11\n12,15,0,10\n", "0 on its diagonal, and this has 4 rows of up to 4"),
    ],
)
def test_a_graph_that_is_incomplete_or_in_doubt_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text", ["0,0,1,2\n1,3,0,4\n2,5,6,0\n", ",km,to,from\n0,1,B,A\n1,2,C,A\n2,3,A,B\n3,4,C,B\n4,5,A,C\n5,6,B,C\n"]
)
def test_the_index_of_pandas_is_no_cost(tmp_path, text):
    (tmp_path / "file.csv").write_text(text)
    assert read_instance(tmp_path / "file.csv").matrix.tolist() == [[0, 1, 2], [3, 0, 4], [5, 6, 0]]


@pytest.mark.parametrize("diagonal", ["0", "", "-", "9999"])
@pytest.mark.parametrize("side", ["", "ABCDE", "01234", "12345"])
@pytest.mark.parametrize("top", ["", "ABCDE", "01234", "12345"])
def test_names_or_numbers_may_stand_on_either_side(read, top, side, diagonal):
    cells = np.where(np.eye(5), diagonal, times(5).astype(str)).tolist()
    rows = [[*side[place : place + 1], *row] for place, row in enumerate(cells)]
    header = [""] * bool(side) + list(top) if top else []
    text = "".join(",".join(row) + "\n" for row in [["Week", "2"], header, *rows])
    assert read(text).distances.tolist() == times(5).tolist()


def test_the_first_row_of_a_symmetric_matrix_is_not_taken_for_ids(read):
    text = "-,27,36,29\n27,-,6,36\n36,6,-,22\n29,36,22,-\n"
    for clear in (text, "A,B,C,D\n" + text.replace("-", "")):
        assert read(clear).distances[0].tolist() == [0, 27, 36, 29]
    with pytest.raises(UsageError, match="line 1: this row may hold ids or travel times"):
        read(text.replace("-", ""))
