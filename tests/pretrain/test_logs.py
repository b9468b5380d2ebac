"""Reading logs: every layout gives the same rows, and what does not fit the env is refused at its place."""

import gzip
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from rlrun.config.sections.pretrain import PretrainConfig
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.pretrain.logs import Logs, held_out
from rlrun.pretrain.sources import read_logs
from tests.pretrain import envs

SLIDER = PolicySpec(envs.Slider.observation_space, envs.Slider().action_space)
DOORS = PolicySpec(envs.Doors.observation_space, envs.Doors.action_space)
COLUMNS = {"obs_columns": ["x", "load"], "action_columns": "push"}


def read(path, spec=SLIDER, **keys):
    return read_logs(PretrainConfig(data=str(path), **keys), {"policy": spec}, lambda _: None)["policy"]


@pytest.fixture
def npz(tmp_path):
    def save(arrays):
        np.savez(tmp_path / "logs.npz", **arrays)
        return tmp_path / "logs.npz"

    return save


@pytest.fixture(scope="module")
def slides():
    return envs.record(envs.Slider(), envs.gently, 30)


def lines_of(slides):
    episodes = slides["episode_starts"].cumsum()
    rows = zip(episodes, *slides["obs"].T, slides["actions"][:, 0], slides["rewards"], strict=True)
    return ["Episode,x,load,push,reward", *("run {},{:.10G},{:.10G},{:.10G},{}".format(*row) for row in rows)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: ("Prüfstand 3,,,,\n,,,,\n" + text + "\n# end,1,2,3,4\n,,,,\nTotal,1,2,3,4").encode("cp1252"),
        lambda text: ('"' + text.replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"').encode(),
        lambda text: gzip.compress(text.replace("reward\n", "reward\n,mm,kg,N,\n").encode()),
    ],
    ids=["plain", "German", "Unicode text", "title", "quoted decimal commas", "gzip with units"],
)
def test_a_csv_holds_the_same_as_the_npz(slides, npz, tmp_path, saved):
    (tmp_path / "logs.csv").write_bytes(saved("\n".join(lines_of(slides))))
    table, arrays = read(tmp_path / "logs.csv", **COLUMNS), read(npz(slides))
    assert np.array_equal(table.obs["obs"], slides["obs"]) and np.array_equal(arrays.obs["obs"], slides["obs"])
    np.testing.assert_allclose(arrays.actions, slides["actions"] / 10, rtol=1e-6)
    for name in ("actions", "starts", "rewards"):
        assert np.array_equal(getattr(table, name), getattr(arrays, name)), name


@pytest.mark.parametrize(
    ("line", "keys", "message"),
    [
        ("run 1,1,NaN,0,0", {}, "line 8: column 'load' is NaN"),
        ("run 1,1,,0,0", {}, "line 8: column 'load' is empty"),
        ("run 1,#DIV/0!,1,0,0", {}, "line 8: column 'x' is '#DIV/0!', not a number"),
        ("#N/A,#N/A,1,0,0", {}, "line 8: column 'x' is '#N/A'"),
        ("run 1,1,1,10.5,0", {}, "line 8: column 'push' is 10.5, outside the action space"),
        ("run 1,1,5,1,0,0", {}, "line 8: the header has 5 cells, and this row 6"),
        ("run 1,1,1", {}, "line 8: the header has 5 cells, and this row 3"),
        (None, {"obs_columns": ["x", "lod"]}, "no column 'lod'.*Did you mean load"),
        (None, {"obs_columns": ["x"]}, r"names 1 column \(x\), and 2 are needed"),
        (None, {"obs_columns": []}, "Name the columns of .*: 2 for the observation and 1 for the action"),
    ],
)
def test_a_csv_that_does_not_fit_is_refused_at_its_line(slides, tmp_path, line, keys, message):
    lines = lines_of(slides)
    lines[7] = line or lines[7]
    (tmp_path / "logs.csv").write_text("\n".join(lines))
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "logs.csv", **COLUMNS | keys)


def with_value(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("obs.prizes", lambda own: with_value(own, (17, 2), np.inf), r"row 17, column 2 of obs.prizes .* is inf"),
        ("obs.picture", lambda own: with_value(own, (3, 4, 5, 0), 0.5), r"row 3, column \(4, 5, 0\) of obs.picture"),
        ("actions", lambda own: with_value(own, 9, 3), "row 9, column 0 of actions .* is 3, which is no choice"),
        ("obs.action_mask", lambda own: with_value(own, 11, 0), "row 11, column 0 of actions .* mask forbids"),
        ("obs.prizes", lambda own: own[:, :2], r"obs.prizes has the shape \(2,\), and the env's is \(3,\)"),
        ("actions", lambda own: own[1:], "actions has 19 rows, and obs.action_mask has 20"),
        ("actions", lambda own: own.astype(object), "actions holds Python objects, and a pickle could run code"),
        ("actions", lambda own: own.astype(str), "actions must hold a row of numbers"),
        ("obs.prizes", None, "there is no array obs.prizes; it has obs.action_mask"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_at_their_row(npz, name, change, message):
    arrays = envs.record(envs.Doors(), envs.best_door, 20)
    own = arrays.pop(name)
    with pytest.raises(UsageError, match=message):
        read(npz(arrays | ({name: change(own)} if change else {})), DOORS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({}), "it is a pickle"),
        (b"PK\x03\x04cut", "cut short"),
        (b"\x89HDF\r\n", "it is an HDF5 file"),
        (b"", "no .npz"),
        (None, "there is no file"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "logs.npz").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "logs.npz")


@pytest.mark.parametrize(
    "marks",
    [
        {"episode": [7, 7, 8, 8, 8, 9]},
        {"dones": [0, 1, 0, 0, 1, 1]},
        {"episode_starts": [1, 0, 1, 0, 0, 1]},
        {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 0, 1, 0]},
    ],
)
def test_episodes_may_be_marked_in_several_ways(npz, marks):
    logs = read(npz({"observations": np.zeros((6, 2)), "actions": np.zeros(6), **marks}))
    assert np.flatnonzero(logs.starts).tolist() == [0, 2, 5]


@pytest.mark.parametrize(
    ("column", "cells", "starts"),
    [
        ("episode", "1,1,1,1,1", [0]),
        ("episode", "0,0,1,1,1", [0, 2]),
        ("episode", "1,,,2,", [0, 3]),
        ("episode", "Mon,Mon,,Tue,Mon", [0, 3, 4]),
        ("episode_start", "1,1,1,1,1", [0, 1, 2, 3, 4]),
        ("episode_start", "0,1,0,1,0", [0, 1, 3]),
        ("episode_start", "WAHR,FALSCH,FALSCH,WAHR,FALSCH", [0, 3]),
        ("done", "no,yes,no,no,yes", [0, 2]),
    ],
)
def test_a_csv_marks_episodes_as_people_do(tmp_path, column, cells, starts):
    (tmp_path / "logs.csv").write_text(f"x,load,push,{column}\n" + "".join(f"1,2,3,{c}\n" for c in cells.split(",")))
    assert np.flatnonzero(read(tmp_path / "logs.csv", **COLUMNS).starts).tolist() == starts


@pytest.mark.parametrize(("timeouts", "ends"), [({"timeouts": [0, 1, 0, 0, 0, 0]}, [4, 5]), ({}, [1, 5])])
def test_an_end_that_is_no_timeout_is_a_termination(npz, timeouts, ends):
    logs = read(npz({"obs": np.zeros((6, 2)), "actions": np.zeros(6), "dones": [0, 1, 0, 0, 1, 1], **timeouts}))
    assert np.flatnonzero(logs.terminated).tolist() == ends


@pytest.mark.parametrize("name", ["obs", "states"])
def test_next_observations_tell_which_rows_follow_each_other(npz, name):
    obs, reached = np.repeat([[0, 1, 7, 8, 9], [1, 2, 8, 9, 10]], 2).reshape(2, 5, 2)
    logs = read(npz({name: obs, f"next_{name}": reached, "actions": np.zeros(5), "terminals": [0, 0, 0, 1, 0]}))
    assert np.flatnonzero(logs.starts).tolist() == [0, 2, 4]


def test_observations_win_over_states(npz):
    assert read(npz({"obs": np.ones((1, 2)), "state": np.zeros((1, 5)), "actions": [0]})).obs["obs"].all()


def test_a_tuple_may_be_one_array_and_a_dict_may_not(npz):
    spec = PolicySpec(spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.Discrete(3)]), spaces.Discrete(2))
    logs = read(npz({"obs": [(4, 5, 2), (6, 7, 0)], "actions": [0, 1]}), spec)
    assert [own.tolist() for own in logs.obs.values()] == [[[4, 5], [6, 7]], [2, 0]]
    with pytest.raises(UsageError, match=r"row 1, column 2 of obs .* is 3"):
        read(npz({"obs": [(4, 5, 2), (6, 7, 3)], "actions": [0, 1]}), spec)
    with pytest.raises(UsageError, match=r"Save one as obs\.action_mask"):
        read(npz({"obs": np.zeros((1, 150)), "actions": [0]}), DOORS)


def test_a_folder_of_other_files_is_not_taken_for_a_minari_dataset(tmp_path):
    with pytest.raises(UsageError, match=r"it is a folder.*Name one .npz or CSV"):
        read(tmp_path, **COLUMNS)


def test_nested_actions_and_agents_have_arrays_of_their_own(npz):
    actions = spaces.Dict(kind=spaces.Discrete(3, start=1), size=spaces.Box(0.0, 4.0, (1,)))
    spec = PolicySpec(spaces.Discrete(5), actions, ("left", "right"))
    arrays = {"left/obs": [1], "left/actions.kind": [3], "left/actions.size": [4.0]}
    arrays |= {"right.obs": [2], "right.actions": [[1, 1.0]]}
    logs = read(npz(arrays), spec)
    assert (logs.obs["obs"].tolist(), logs.actions.tolist()) == ([1, 2], [[2, 1], [0, -0.5]])


def test_columns_named_after_a_dicts_keys_may_come_in_any_order(tmp_path):
    spec = PolicySpec(spaces.Dict(speed=spaces.Box(0, 9, (2,)), gear=spaces.Discrete(4)), spaces.MultiBinary(1))
    (tmp_path / "logs.csv").write_text("speed_x,speed_y,gear,brake\n1.5,2.5,3,TRUE\n")
    logs = read(tmp_path / "logs.csv", spec, obs_columns=["speed_*", "gear"], action_columns="brake")
    assert [own.tolist() for own in (logs.obs["obs.speed"], logs.obs["obs.gear"], logs.actions)] == [
        [[1.5, 2.5]],
        [3],
        [[1]],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_whole_episodes_are_held_out_and_the_same_ones_without_their_marks(slides, seed):
    starts = slides["episode_starts"]
    noise = np.random.default_rng(seed).normal(size=slides["obs"].shape)
    marked, unmarked, jumpy = (
        held_out(Logs({"obs": obs}, slides["actions"], starts=marks), 0.1, np.random.default_rng(seed))
        for obs, marks in ((slides["obs"], starts), (slides["obs"], None), (noise, starts))
    )
    assert np.array_equal(marked, unmarked)
    for held in (marked, jumpy):
        assert 0.05 < held.mean() < 0.2 and starts[1:][held[1:] != held[:-1]].all()


@pytest.mark.parametrize("kind", ["npz", pytest.param("csv", marks=pytest.mark.slow)])
def test_a_million_rows_load_in_under_three_times_their_size(npz, tmp_path, kind):
    values = np.random.default_rng(0).uniform(-9, 9, (1_000_000, 3)).astype(np.float32)
    path = npz({"obs": values[:, :2], "actions": values[:, 2]})
    if kind == "csv":
        np.savetxt(path := tmp_path / "logs.csv", values, "%.9g", ",", header="x,load,push")
    tracemalloc.start()
    logs = read(path, **COLUMNS if kind == "csv" else {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(logs.obs["obs"], values[:, :2]) and peak < 3 * values.nbytes


def test_a_minari_dataset_is_read_by_its_id_or_its_folder(slides, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=np.concatenate([slides["obs"][rows], [[0, 0]]], dtype=np.float32),
            actions=slides["actions"][rows],
            rewards=slides["rewards"][rows],
            terminations=np.arange(20) == 19,
            truncations=np.zeros(20, bool),
        )
        for rows in np.arange(600).reshape(30, 20)
    ]
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers(
            "slider/gentle-v0", episodes, observation_space=SLIDER.observation_space, action_space=SLIDER.action_space
        )
    for logs in (read("slider/gentle-v0"), read(tmp_path / "slider" / "gentle-v0")):
        assert np.array_equal(logs.obs["obs"], slides["obs"]) and np.array_equal(logs.starts, slides["episode_starts"])
        assert logs.terminated.sum() == 30
    with pytest.raises(UsageError, match="minari download slider/rough-v0"):
        read("slider/rough-v0")
    file = tmp_path / "slider" / "gentle-v0" / "data" / "metadata.json"
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "action_space"}))
    with pytest.raises(UsageError, match="Minari would run the env that it names"):
        read("slider/gentle-v0")
