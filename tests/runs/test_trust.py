"""Someone else's run executes nothing until it is trusted."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import rlrun
from rlrun.config.secrets import REDACTED, Secrets
from rlrun.config.signatures import read_signatures, unsigned
from rlrun.envs.access import unpacked
from rlrun.runs import checkpoints, code
from rlrun.runs.folder import RunFolder
from rlrun.runs.trust import run_executables
from tests.runs.project import TINY, record, score, write

MARKING = "import os\nfrom pathlib import Path\n\nPath(os.environ['MARKER']).touch()\nBASE = 1\n"
STORED = Path(__file__).parent / "stored"


class Marking:
    """Unpickling it leaves the marker."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A colleague's project, with a run of their own env and one of built-in parts."""
    project = write(tmp_path_factory.mktemp("theirs"))
    write(project, {"prices.py": MARKING})
    stopping = "trainer.callbacks=[{id:EarlyStopping,kwargs:{monitor:step,mode:max}}]"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(project / "home"))
        patch.setenv("MARKER", str(project / "marker"))
        rlrun.train([*TINY, f"env.id={project}/shop.py:Shop", f"hydra.run.dir={project}/own"])
        rlrun.train([*TINY, "env=cartpole_novel", "eval.episodes=1", stopping, f"hydra.run.dir={project}/plain"])
    return project


@pytest.fixture(autouse=True)
def marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MARKER", str(tmp_path / "marker"))
    return tmp_path / "marker"


@pytest.fixture
def theirs(made, tmp_path):
    return shutil.copytree(made / "own", tmp_path / "theirs")


@pytest.fixture
def plain(made, tmp_path):
    return shutil.copytree(made / "plain", tmp_path / "plain")


def edit(run, key, value):
    config = node = yaml.safe_load((run / "config.yaml").read_text())
    *sections, name = key.split(".")
    for section in sections:
        node = node.setdefault(section, {})
    node[name] = value
    (run / "config.yaml").write_text(yaml.safe_dump(config))


def assert_refused(done, *listed):
    assert done.returncode == 2 and "rlrun trust" in done.stderr, done.stderr
    assert all(text in done.stderr for text in listed), done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "eval theirs",
        "eval theirs --code run",
        "eval theirs/checkpoints/last.ckpt",
        "resume theirs total_steps=16",
        "export theirs --out policy.onnx",
        "solve theirs stops.csv",
        "generate theirs hello",
        "--config theirs/config.yaml",
        "--config-path theirs --config-name config --cfg job",
        "check --config theirs/config.yaml",
        "-m --config theirs/config.yaml seed=0,1",
    ],
)
def test_every_command_refuses_and_lists_what_would_run(theirs, cli, marker, command):
    assert_refused(cli(*command.split()), "shop.py:Shop", "prices.py", "rlrun trust theirs")
    assert not marker.exists()


def test_a_link_to_its_config_is_refused_too(theirs, cli, marker, tmp_path):
    (tmp_path / "linked.yaml").symlink_to(theirs.absolute() / "config.yaml")
    assert_refused(cli("--config", tmp_path / "linked.yaml"), "env.id=")
    assert not marker.exists()


def test_python_refuses_too(theirs, marker):
    for place in (theirs, theirs / "checkpoints" / "last.ckpt"):
        with pytest.raises(rlrun.UsageError, match="rlrun trust"):
            rlrun.load_policy(place)
    with pytest.raises(rlrun.UsageError, match="rlrun trust"):
        rlrun.train(["--config", str(theirs / "config.yaml")])
    assert not marker.exists()


def test_what_only_reads_a_run_needs_no_trust(theirs, cli, marker, train):
    assert cli("compare", theirs).returncode == 0
    write(Path("mine"))
    assert train(*TINY, "env.id=mine/shop.py:Shop", f"init_from={theirs}").status == "finished"
    assert not marker.exists()


def test_trust_holds_for_that_run_as_it_was_wherever_it_moves(theirs, cli):
    twin = shutil.copytree(theirs, "twin")
    Path(twin, "run.json").write_text(json.dumps(record(twin) | {"id": "another"}))
    files = set(theirs.rglob("*"))
    assert "prices.py" in cli("trust", theirs).stdout
    assert set(theirs.rglob("*")) == files  # so its folder may be read-only
    moved = theirs.rename("moved")
    assert score(cli("eval", moved, "--json")) == 11
    assert_refused(cli("eval", twin))
    (moved / "code" / "prices.py").write_text("BASE = 2")
    assert_refused(cli("eval", moved, "--code", "run"), "prices.py")


def test_the_variable_trusts_all(theirs, cli, monkeypatch):
    monkeypatch.setenv("RLRUN_TRUST", "0")
    assert_refused(cli("eval", theirs))
    monkeypatch.setenv("RLRUN_TRUST", "1")
    assert score(cli("eval", theirs, "--json")) == 11


def test_its_maker_needs_no_step_unless_what_it_runs_was_changed(made, theirs, cli, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(made / "home"))
    edit(theirs, "total_steps", 16)
    copy = theirs / "code" / "prices.py"
    copy.write_text(f"# as a formatter would\n\n{copy.read_text()}")
    assert score(cli("resume", theirs, "--json")) == 11
    edit(theirs, "env.kwargs.plugin", "a")
    assert_refused(cli("eval", theirs), "env.id=")


def test_a_home_that_cannot_be_written_needs_no_step(train, cli, monkeypatch, tmp_path):
    write(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "pay.txt" / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert score(cli("eval", train(*TINY, "env.id=shop.py:Shop").dir, "--json")) == 11


def test_a_run_of_built_in_parts_needs_no_step(plain, cli):
    assert any(
        state for _, state in checkpoints.read(plain / "checkpoints/last.ckpt")["ranks"][0]["callbacks"]["states"]
    )
    assert cli("resume", plain, "total_steps=16").returncode == 0
    assert "needs no trust" in cli("trust", plain).stdout


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.id", "prices:Shop-v0"),
        ("env.id", "prices.BASE"),
        ("env.id", "rlrun.config.user_code:os.getcwd"),
        ("env.id", "${oc.decode:'prices.py:BASE'}"),
        ("env.kwargs.x", {"_target_": "prices.BASE"}),
        ("env.wrappers", [{"id": "ClipReward", "kwargs": {"x": {"_target_": "prices.BASE"}}}]),
        ("eval.env.wrappers", ["prices:BASE"]),
        ("algo.objective", {"id": "prices.py:BASE"}),
        ("per_policy.policy.optim.kwargs.x", {"_target_": "prices.BASE"}),
        ("logger.others", ["prices:BASE"]),
        ("logger.name", "${oc.env:HOME}"),
        ("env.command", "./program"),
        ("model.trust_remote_code", True),
        ("trainer.env_set", {"PYTHONPATH": "."}),
        ("trainer.chdir", True),
        ("hydra.searchpath", ["pkg://prices"]),
        ("defaults", ["more"]),
    ],
)
def test_each_way_to_name_code_is_refused(plain, cli, marker, key, value):
    write(Path(), {"prices.py": MARKING})
    edit(plain, key, value)
    assert_refused(cli("resume", plain, "total_steps=16"), key.split(".")[0])
    assert_refused(cli("--config", plain / "config.yaml"))
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [0, 5])
def test_pickled_state_is_refused_until_trusted(plain, cli, marker, protocol):
    last = plain / "checkpoints" / "last.ckpt"
    content = torch.load(last, weights_only=True)
    content["ranks"][0]["callbacks"]["states"] = [("EarlyStopping", pickle.dumps(Marking(marker), protocol))]
    torch.save(content, last)
    assert_refused(cli("resume", plain, "total_steps=16"), "last.ckpt, which calls io.open")
    assert not marker.exists()
    assert "ranks" not in checkpoints.load(last, weights_only=True)
    assert cli("trust", plain).returncode == 0
    assert "ranks" in checkpoints.load(last)


def test_a_pickle_cannot_hide_in_an_array_or_a_tensor(tmp_path, marker, monkeypatch):
    class Nested:
        def __reduce__(self):
            return torch.storage._load_from_bytes, (pickle.dumps(Marking(marker)),)

    as_array = np.frombuffer(pickle.dumps(Marking(marker)), np.uint8)
    checkpoints.save(tmp_path / "array.ckpt", {"state": {"pickle": as_array}})
    checkpoints.save(tmp_path / "tensor.ckpt", {"state": pickle.dumps(Nested())})
    assert checkpoints.load(tmp_path / "array.ckpt")  # its maker may
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    for name in ("array.ckpt", "tensor.ckpt"):
        with pytest.raises(rlrun.UsageError, match=f"rlrun trust {name}"):
            checkpoints.load(tmp_path / name)
    with pytest.raises(rlrun.UsageError, match="damaged"):
        unpacked(as_array)
    assert not marker.exists()


def test_an_earlier_run_that_names_code_needs_trust_once(cli):
    project = shutil.copytree(STORED / "format1_project", "project")
    assert cli("eval", f"{project}/discrete").returncode == 0
    assert_refused(cli("eval", f"{project}/custom_model"), "mine.py")
    assert_refused(cli("explain", f"{project}/fault"), "mine.py")
    assert_refused(cli("resume", f"{project}/grid"), "mine.py")
    assert cli("trust", project).returncode == 0
    assert cli("eval", f"{project}/custom_model").returncode == 0


@pytest.mark.parametrize(
    ("change", "listed"),
    [
        ({"overrides": ["hydra/launcher=submitit_local", "hydra.launcher.setup=[date]"]}, "hydra.launcher.setup"),
        ({"overrides": ["hydra.sweeper.sampler._target_=prices.BASE"]}, "prices.BASE"),
        ({"overrides": ["env.id=CartPole-v1,prices.py:BASE"]}, "prices.py:BASE"),
        ({"overrides": ["env.wrappers.0=prices:BASE"]}, "prices:BASE"),
        ({"overrides": ["env=../../prices"]}, "../../prices"),
        ({"overrides": ["--config-dir=."]}, "--config-dir"),
        ({"config": "/their/config.yaml"}, "/their/config.yaml"),
        ({"cwd": "their"}, "modules in their"),
    ],
)
def test_a_sweeps_own_settings_are_refused(cli, change, listed):
    write(Path("their"))
    harmless = ["seed=0,1", "algo=a2c", "logger=none", "hydra.sweep.dir=sweep"]
    stored = {"format": 1, "overrides": harmless, "cwd": "/gone", "config_dirs": [], "config": None, "group": "g"}
    write(Path("sweep"), {"sweep.json": json.dumps(stored | {"jobs": []})})
    assert "needs no trust" in cli("trust", "sweep").stdout
    write(Path("sweep"), {"sweep.json": json.dumps(stored | {"jobs": []} | change)})
    assert_refused(cli("resume", "sweep"), listed)


def test_escape_codes_in_a_refusal_stay_text(plain, cli):
    edit(plain, "env.id", "\x1b[2Jprices:BASE")
    assert "\x1b" not in cli("eval", plain).stderr


def test_a_pickle_is_judged_with_the_secrets_that_are_put_back_into_it(tmp_path, monkeypatch):
    text = "a\ncos\ngetcwd\n(tRVb"  # ends the string that it stands in, and calls a function
    secrets = Secrets({text: REDACTED}, {}, {text: "env.kwargs.password 0"})
    checkpoints.save(tmp_path / "masked.ckpt", secrets.mask({"state": f"V{text}\n.".encode()}))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    assert checkpoints.load(tmp_path / "masked.ckpt")
    with pytest.raises(rlrun.UsageError, match=r"os\.getcwd"):
        checkpoints.load(tmp_path / "masked.ckpt", secrets=secrets)


def test_a_run_that_is_stopped_while_it_records_its_code_is_the_users_own(tmp_path, monkeypatch):
    def stop(*_):
        raise SystemExit

    monkeypatch.setattr(code, "file_records", stop)
    with pytest.raises(SystemExit):
        rlrun.train([*TINY, f"env.id={write(tmp_path)}/shop.py:Shop", "hydra.run.dir=own"])
    items, _ = run_executables(RunFolder.open(tmp_path / "own"))
    assert (tmp_path / "own/code/shop.py").exists()
    assert not unsigned(items, read_signatures(tmp_path / "own"))
