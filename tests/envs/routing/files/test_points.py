import pytest

from rlrun.envs.routing.files import read_instance
from rlrun.errors import UsageError


@pytest.fixture
def read(tmp_path):
    def read(text, *decimal, encoding="utf-8"):
        (tmp_path / "points.csv").write_text(text, encoding=encoding)
        return read_instance(tmp_path / "points.csv", *decimal)

    return read


@pytest.mark.parametrize("delimiter", ";\t, ")
def test_thousands_beside_hundreds_are_refused_until_settled(read, delimiter):
    text = "x;y\n1.200;3.400\n980;750\n".replace(";", delimiter)
    with pytest.raises(UsageError, match=r"line 2: '1\.200' is ambiguous.*--decimal"):
        read(text)
    assert read(text, "comma").coordinates.tolist() == [[1200, 3400], [980, 750]]
    assert read(text, "point").coordinates.tolist() == [[1.2, 3.4], [980, 750]]


def test_a_cell_that_contradicts_the_flag_is_refused(read):
    with pytest.raises(UsageError, match=r"line 2: with --decimal comma.*'1\.5'"):
        read("x;y\n1.5;2\n3;4\n", "comma")


def test_three_decimals_everywhere_get_a_note_unless_they_are_degrees(read):
    assert "--decimal comma" in read("x;y\n1.200;3.400\n2.100;1.875\n").notes[0]
    places = read("lat;lon\n48,137;11,575\n52;13\n")
    assert (places.coordinates[0].tolist(), places.notes) == ([48.137, 11.575], ())


@pytest.mark.parametrize("header", ["name,x,y\n", "# range,0,9\nname,x,y\n", ""])
def test_a_name_may_start_with_a_hash(read, header):
    instance = read(header + "Depot,0,0\n# 1 Main St,5,9\n# seen in 2024\n#2,3,4\nPort,9,1\n")
    assert instance.labels == ("Depot", "# 1 Main St", "#2", "Port")
    assert "is taken as a point" in instance.notes[0]


@pytest.mark.parametrize("text", ["x,y\n0,0\n# 5,9\n3,4\n", "id,x,y\n1,0,0\n# 2,5,9\n3,3,4\n"])
def test_a_point_that_is_commented_out_gets_a_note(read, text):
    instance = read(text)
    assert instance.coordinates.tolist() == [[0, 0], [3, 4]]
    assert instance.notes == ("Line 3 starts with #, and is left out as a comment.",)


@pytest.mark.parametrize(
    ("header", "taken"), [("ciudad,latitud,longitud\n", "latitud and longitud"), ("", "column 2 and column 3")]
)
def test_guessed_columns_are_named_in_a_note(read, header, taken):
    (note,) = read(header + "Oslo,59.9,10.7\nMadrid,40.4,-3.7\n").notes
    assert f"x and y on a plane: {taken}." in note and "lat and lon" in note


def test_names_in_windows_1251(read):
    with pytest.raises(UsageError, match=r"line 2: .*Save the file as UTF-8"):
        read("name,x,y\nМосква,0,0\nТверь,3,4\n", encoding="cp1251")
