import json
import re
import shlex

import pytest
import yaml

from rlrun.envs.routing.files import read_instance
from rlrun.errors import UsageError
from tests import graph_toys
from tests.envs.routing.files.test_files import CVRP, TSP

STOPS = ["name,x,y,demand", "Depot,0,0,0", "Bakery,3,0,2", "Café,3,4,9", "School,0,4,1"]


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "file.csv").write_text(text, encoding="utf-8")
        return read_instance(tmp_path / "file.csv", **{"demands": True, "capacity": 10} | options)

    return call


def with_column(column):
    return "\n".join(f"{row},{cell}" for row, cell in zip(STOPS, column.split("|"), strict=True))


def suggested(refusal):
    (flag,) = shlex.split(re.search(r"--ignore=.*", str(refusal.value))[0])
    return flag.removeprefix("--ignore=").split(",")


@pytest.mark.parametrize(
    "column",
    [
        "von,bis|08:00,16:00|12:00,13:00|08:00,08:45|13:00,14:40",
        "a,b|480,960|720,780|480,525|780,880",
        "a,b|28800,57600|43200,46800|28800,31500|46800,52800",
        "a,b|28801,57613|43207,46800|28811,31502|46803,52800",
        "t|1700000001|1700003601|1700007201|1700000001",
        "when|AM|PM|AM|",
        "Tag||Mon|Tue|Mon",
        "remark||before noon||",
        "w||PT1H30M|PT9H|",
        "stop no|08:00|09:00|10:00|11:00",
        "Frist||2024-03-01T10:00||",
        "créneau||8h30|9h00|",
        "when||8-12|9-11|13-17",
        'w|"[0, 99]"|"[5, 9]"|"[1, 2]"|"[3, 4]"',
        "remark||ring twice|before 10 am|",
        "Dauer|0|10 min|5 min|15 min",
        "kg|0|2.5|11|4",
        "load time|0|5|5|5",
        "stop_duration|0|5|5|5",
        "Priority||high|low|low",
        "nach|||Bakery|Café",
        "kind|depot|depot|shop|shop",
        "kind|depot|pickup|delivery|delivery",
        "cooled||yes|no|no",
        "ready_time,due_date|0,99|1,5|2,6|3,7",
        "it's $HOME; x||1|7|2",
    ],
)
def test_a_constraint_is_refused_and_the_suggested_flag_leaves_it_out(read, column):
    with pytest.raises(UsageError, match="may be constraints") as refusal:
        read(with_column(column))
    instance = read(with_column(column), ignore=suggested(refusal))
    assert instance.names == ["Depot", "Bakery", "Café", "School"]
    assert instance.demands.tolist() == [0, 2, 9, 1]
    assert list(instance.ignored) == suggested(refusal)


@pytest.mark.parametrize(
    "column",
    [
        "street|1 Dock Rd|12 Main St|5 Elm St|7b High St",
        "phone||555-1234|555-9876|555-1111",
        "Kundennr|10115|10117|20095|90331",
        "population|0|1200|35000|80",
        "remark||ring twice||blue door",
        "kind|depot|shop|shop|school",
        "customer ref code||17|33|9",
        "service|0|0|0|0",
    ],
)
def test_a_description_is_left_out_with_a_note(read, column):
    (note,) = read(with_column(column)).notes
    assert note == f"These columns are not used: {column.partition('|')[0]}."


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("A,0,0,08:00\nB,3,4,09:00\nC,5,5,10:00\n", ["4"]),
        ("0,0,08:00\n3,4,09:00\n5,5,10:00\n", ["3"]),
        (",A,B,C,opens\nA,0,1,2,08:00\nB,3,0,4,09:00\nC,5,6,0,10:00\n", ["opens"]),
        (",A,B,C,due\nA,0,1,2,10\nB,3,0,4,20\nC,5,6,0,30\n", ["due"]),
        ("from,to,km,closed\nA,B,1,08:00\nA,C,2,\nB,C,3,\n", ["closed"]),
        ("x,y,demand,capacity\n0,0,0,5\n1,1,4,5\n2,0,4,5\n", ["demand", "capacity"]),
    ],
)
def test_constraints_in_other_layouts(read, text, names):
    with pytest.raises(UsageError) as refusal:
        read(text, demands=False)
    assert suggested(refusal) == names
    assert len(read(text, demands=False, ignore=names).ids) == 3


@pytest.mark.parametrize("line", ["VEHICLES : 2", "SERVICE_TIME : 10", "MAX_STOPS : 2", "DISTANCE : 50"])
def test_a_tsplib_key_that_limits_the_routes_is_refused(read, line):
    with pytest.raises(UsageError, match="line 1") as refusal:
        read(f"{line}\n{CVRP}")
    assert read(f"{line}\n{CVRP}", ignore=suggested(refusal)).ignored == (line.split()[0],)


@pytest.mark.parametrize(
    "text", [f"VEHICLES : 3\n{CVRP}", f"VEHICLES : 1\n{TSP}", f"AUTHOR : Ada\nOPTIMUM : 14\n{TSP}"]
)
def test_a_tsplib_key_that_limits_nothing_is_accepted(read, text):
    assert len(read(text).ids) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(["Vehicles,2", *STOPS]), "line 1: .* limit on 'Vehicles'"),
        ("\n".join(["# max route length: 20", *STOPS]), "line 1: .* limit on 'max'"),
        ("\n".join([*STOPS, "Depot 2,9,9,0"]), "line 6: Depot 2 is a second depot"),
        (TSP.replace("EOF", "DEPOT_SECTION\n1\n2\n-1"), "2 depots"),
    ],
)
def test_limits_outside_the_columns(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_time_window_beside_a_matrix_is_no_edge_list(read):
    text = ",A,B,C,start,end\nA,0,1,2,8,9\nB,3,0,4,9,10\nC,5,6,0,8,10\n"
    with pytest.raises(UsageError, match=r"'start' has no row.*constraint"):
        read(text, demands=False)


def test_training_files_take_the_suggested_key_and_an_old_run_needs_none(train, cli, tmp_path):
    files = tmp_path / "days"
    files.mkdir()
    for day in range(3):
        (files / f"{day}.csv").write_text(f"x,y,open from\n0,0,08:00\n3,{day},09:00\n5,5,10:00\n1,4,11:00\n")
        (files / f"{day}.tsp").write_text(f"SERVICE_TIME : 10\n{TSP}")
    settings = ["env=tsp", *graph_toys.TINY, "env.num_envs=2", "total_steps=1", f"env.instances={files}"]
    with pytest.raises(UsageError, match="may be constraints") as refusal:
        train(*settings)
    (key,) = shlex.split(str(refusal.value).rpartition(" set ")[2])
    assert key == 'env.ignore=["open from"]'
    run = train(*settings, "optim.schedule=constant", key.replace("]", ",SERVICE_TIME]"))

    config = yaml.safe_load((run.dir / "config.yaml").read_text())
    del config["env"]["ignore"]
    (run.dir / "config.yaml").write_text(yaml.safe_dump(config))
    (run.dir / ".config.used").unlink()
    (run.dir / "run.json").write_text(json.dumps(run.record | {"format": 2}))
    assert json.loads(cli("eval", run.dir, "--json").stdout)["mean_return"] == run.record["eval"]["mean_return"]
    assert cli("resume", run.dir, "total_steps=200").returncode == 0
