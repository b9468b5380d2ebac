import csv
import gzip

import numpy as np
import pytest

from rlrun.domains.routing.checker import InvalidSolution, score, verify
from rlrun.domains.routing.output import SUFFIXES, write_solution
from rlrun.envs.routing.files import read_instance
from rlrun.envs.routing.instance import Solution
from rlrun.errors import UsageError
from tests.domains.routing.truth import read_routes

TSP = """NAME : box
TYPE : TSP
DIMENSION : 4
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 0 0
2 3 0
3 3 4
4 0 4
EOF
"""
CVRP = TSP.replace("TSP", "CVRP\nCAPACITY : 10").replace(
    "EOF", "DEMAND_SECTION\n1 0\n2 4\n3 6\n4 10\nDEPOT_SECTION\n1\n-1\nEOF"
)
MATRIX = "TYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {}\nEDGE_WEIGHT_SECTION\n{}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="problem.tsp"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_instance(path)

    return read


def test_every_published_solution_scores_its_optimum(shared_data):
    scored = 0
    for folder, problem, solution in (("tsplib", ".tsp", ".opt.tour"), ("cvrplib", ".vrp", ".sol")):
        for row in csv.DictReader((shared_data / folder / "optima.csv").read_text().splitlines()):
            instance = read_instance(shared_data / folder / (row["name"] + problem))
            assert (instance.name, instance.notes) == (row["name"], ())
            if (path := shared_data / folder / (row["name"] + solution)).exists():
                assert score(instance, read_routes(path, instance)) == int(row["optimum"]), row["name"]
                scored += 1
    assert scored == 22


@pytest.mark.parametrize(
    ("metric", "point", "length"),
    [
        ("EUC_2D", "1.5 2", 3),
        ("EUC_2D", "1 1", 1),
        ("CEIL_2D", "1 1", 2),
        ("ATT", "30 10", 10),
        ("ATT", "30 11", 11),
        ("MAN_2D", "1.25 -1.25", 3),
        ("MAX_2D", "2.5 -1", 3),
        ("EUC_3D", "2 3 6", 7),
        ("MAN_3D", "2 3 -6", 11),
        ("MAX_3D", "2 3 -6", 6),
        ("GEO", "0 1.30", 167),  # 1.5 degrees of the equator are 166.99 km
        ("GEO", "0 -1.30", 167),
        ("XRAY1", "359 0.5 0", 100),
        ("XRAY2", "1 3 1", 200),
    ],
)
def test_weight_types(read, metric, point, length):
    origin = " 0" * len(point.split())
    instance = read(f"DIMENSION: 2\nEDGE_WEIGHT_TYPE: {metric}\nNODE_COORD_SECTION\n1{origin}\n2 {point}")
    assert instance.distances.tolist() == [[0, length], [length, 0]]


@pytest.mark.parametrize(
    ("layout", "weights"),
    [
        ("FULL_MATRIX", "9999 12 13 14\n12 9999 23 24 13 23\n9999 34 14 24 34 9999"),
        ("UPPER_ROW", "12 13 14 23 24 34"),
        ("LOWER_ROW", "12 13 23 14 24 34"),
        ("UPPER_COL", "12 13 23 14 24 34"),
        ("LOWER_COL", "12 13 14 23 24 34"),
        ("UPPER_DIAG_ROW", "0 12 13 14 0 23 24 0 34 0"),
        ("LOWER_DIAG_ROW", "0 12 0 13 23 0 14 24 34 0"),
        ("UPPER_DIAG_COL", "0 12 0 13 23 0 14 24 34 0"),
        ("LOWER_DIAG_COL", "0 12 13 14 0 23 24 0 34 0"),
    ],
)
def test_matrix_layouts(read, layout, weights):
    expected = [[0, 12, 13, 14], [12, 0, 23, 24], [13, 23, 0, 34], [14, 24, 34, 0]]
    assert read(MATRIX.format(layout, weights)).distances.tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        TSP.replace("\n", "\t\r\n").replace(" ", "\t"),
        TSP.replace("\n", "\r"),
        TSP.lower().replace("eof\n", ""),
        TSP.replace("TYPE : TSP", "COMMENT: a: b\nCOMMENT: c\nTYPE: TSP (remark)"),
        TSP.replace("2 3 0\n3 3 4", "3 3.0e+00 4\n\n2 3 0"),
        TSP.replace("SECTION", "SECTION :") + "anything after the end",
        TSP.encode("utf-8-sig"),
        TSP.encode("utf-16"),
        ("COMMENT : Grötschel\n" + TSP).encode("latin-1"),
        gzip.compress(TSP.encode(), mtime=0),
    ],
    ids=range(10),
)
def test_spellings_of_one_file(read, content):
    assert score(read(content), [[1, 2, 3, 4]]) == 14


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (gzip.compress(TSP.encode(), mtime=0)[:-20], "Cannot read"),
        (TSP[: TSP.index("4 0 4")], "line 3: DIMENSION is 4, but NODE_COORD_SECTION has 3"),
        (TSP[: TSP.index(" 4\nEOF")], "line 9: expected a node id and 2 coordinates"),
        (TSP[: TSP.index("NODE")], "NODE_COORD_SECTION is missing"),
        (TSP.replace(": 4", ": 3"), "DIMENSION is 3, but NODE_COORD_SECTION has 4"),
        (TSP.replace(": 4", ": four"), "line 3: DIMENSION must be"),
        (TSP.replace(": 4", ": 85900"), "85,900 nodes; the limit is 5,000"),
        (TSP.replace("2 3 0", "2 NaN 0"), "line 7: node 2's coordinate must be a finite number"),
        (TSP.replace("2 3 0", "2 1e300 0"), "line 7: .* beyond the limit"),
        (TSP.replace("2 3 0", "1 3 0"), "line 7: node 1 was already given on line 6"),
        (TSP.replace("TSP", "SOP"), "line 2: TYPE SOP is another kind"),
        (TSP.replace("EUC_2D", "SPECIAL"), "line 4: EDGE_WEIGHT_TYPE SPECIAL"),
        (TSP.replace("EOF", "FIXED_EDGES_SECTION\n1 3\n-1"), "edges that a tour must use"),
        (MATRIX.format("UPPER_ROW", "1 2 3 4 5"), "has 5 weights, but UPPER_ROW at DIMENSION 4 has 6"),
        (MATRIX.format("UPPER_ROW", "1 2 3\nnan 5 6"), "line 7: a weight must be a finite number"),
        (MATRIX.format("UPPER_ROW", "1 2 3\n-4 5\n6"), "line 7: the weight -4 is negative"),
        (
            CVRP.replace("4 10", "4 11"),
            "line 15: customer 4 has demand 11, which is above the capacity of 10",
        ),
        (CVRP.replace("4 10", "4 -1"), "customer 4 has demand -1"),
        (CVRP.replace("4 10", "5 1"), "node 5 has a demand but no coordinates"),
        (CVRP.replace("CAPACITY : 10\n", ""), "CAPACITY is missing"),
        (CVRP.replace("1\n-1", "1\n2\n-1"), "2 depots"),
        (CVRP[: CVRP.index("0\nDEPOT")], "cut short"),
        (CVRP.replace("DEPOT_", "TIME_WINDOW_SECTION\n1 0 9\nDEPOT_"), "time windows"),
        ("DISTANCE : 200\n" + CVRP, "line 1: DISTANCE limits the length of a route"),
        ("C101\nCUST NO. XCOORD. YCOORD. DEMAND READY TIME DUE DATE\n0 40 50 0 0 1236\n", "time windows"),
        ("x,y\n", "no points"),
        ("x,y\n1,2\n3,\n5,6\n", "line 3: expected 2 columns"),
        ("1,2\nnan,3\n4,5\n", "line 2: a coordinate must be a finite number"),
        ("1,oops\n2,3\n4,5\n", "line 1: a coordinate must be a finite number"),
        ("#N/A,1\n2,3\n4,5\n", "line 1: a coordinate must be a finite number"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "line 4: this row looks like a total"),
        ("1,2\n3,4,5\n6,7\n", "line 2: expected 2 columns"),
        ("5,1,2\n3,4,5\n", "Name the columns"),
        ("x;y\n1,234;5\n6;7\n", "line 2: .* thousands or decimals"),
        ("id,x,y\n7,0,0\n7,1,1\n", "line 3: the id 7 was already given"),
        ("lat,lon\n120,10\n0,0\n", "line 2: latitude 120"),
        ("1,2\n" * 5001, "the limit is 5,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_name_the_line_or_the_reason(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "none.tsp", tmp_path):
        with pytest.raises(UsageError, match="Cannot read"):
            read_instance(path)


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("0,0\n1.5,0\n1.5,2\n", (1, 2, 3)),
        ("0 0\n 1.5  0\n1.5\t2\n", (1, 2, 3)),
        ("# x y\n0 0\n1.5 0\n1.5 2\n", (1, 2, 3)),
        ("east,north\n0,0\n1.5,0\n1.5,2\n", (1, 2, 3)),
        ("My shops\n\nY;X;\n0;0;\n0;1,5;\n;;\n2;1,5;\n", (1, 2, 3)),
        ("0,0,0\n1,1.5,0\n2,1.5,2\n", (0, 1, 2)),
        (",x,y\n0,0,0\n1,1.5,0\n2,1.5,2\n", (1, 2, 3)),
        (",0,1\n0,0,0\n1,1.5,0\n2,1.5,2\n", (1, 2, 3)),
        ("Points,3\nx,y\n0,0\n1.5,0\n1.5,2\n", (1, 2, 3)),
        ("node id,x_coord,y_coord\n30,0,0\n10,1.5,0\n20,1.5,2\n", (30, 10, 20)),
        ('"Bonn, West",0,0\nKöln,1.5,0\nUlm,1.5,2\n', (1, 2, 3)),
    ],
)
def test_csv_points_have_unrounded_lengths(read, content, ids):
    instance = read(content, "points.csv")
    assert instance.ids == ids
    assert instance.distances[0].tolist() == [0, 1.5, 2.5]


def test_a_first_point_that_may_be_a_header_from_pandas_gets_a_note(read):
    doubtful = read("0,1\n0.5,0.25\n1.0,0.75\n", "points.csv")
    assert len(doubtful.ids) == 3 and "header" in doubtful.notes[0]
    assert not read("0,1\n2,3\n4.5,5\n", "points.csv").notes


def test_csv_of_places_uses_great_circles(read):
    instance = read("city,Longitude,Latitude,size\nPole,77,90,1\nNull Island,0,0,2\n", "places.csv")
    assert instance.distances[0, 1] == pytest.approx(10007.56, abs=0.01)
    assert instance.labels == ("Pole", "Null Island")
    assert "size" in instance.notes[0]


def test_the_depot_need_not_be_the_first_node(read):
    instance = read(CVRP.replace("1 0\n2 4\n3 6", "1 6\n2 4\n3 0").replace("1\n-1", "3\n-1"))
    assert instance.ids == (3, 1, 2, 4)
    assert score(instance, [[1, 2], [4]]) == (5 + 3 + 4) + (3 + 3)


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ([[2, 3]], "node 4 is visited 0 times"),
        ([[2, 3], [4], [2]], "node 2 is visited 2 times"),
        ([[2, 3], [1, 4]], "node 1 is not one to visit"),
        ([[2, 3], [4], [9]], "node 9 is not one to visit"),
        ([[3], [2, 4]], "route 2 carries 14"),
    ],
)
def test_the_checker_refuses(read, routes, message):
    with pytest.raises(InvalidSolution, match=message):
        score(read(CVRP), routes)


def test_the_checker_accepts_a_full_vehicle_and_checks_the_cost(read):
    verify(read(CVRP), Solution([[2, 3], [4]], 20))
    with pytest.raises(InvalidSolution, match="cost is 20, not 19"):
        verify(read(CVRP), Solution([[2, 3], [4]], 19))


@pytest.mark.parametrize(
    ("content", "cycle", "ending"),
    [
        (TSP, [2, 3, 0, 1], "TOUR_SECTION\n1\n2\n3\n4\n-1\nEOF\n"),
        (CVRP, [1, 2, 0, 3, 0, 0], "Route #1: 3\nRoute #2: 1 2\nCost 20\n"),
    ],
    ids=["tour", "sol"],
)
def test_written_solutions_read_back(read, tmp_path, content, cycle, ending):
    instance = read(content)
    solution = instance.solution(np.array(cycle))
    path = tmp_path / ("out" + SUFFIXES[instance.kind])
    write_solution(path, instance, solution)
    assert path.read_text().endswith(ending)
    assert read_routes(path, instance) == solution.routes
