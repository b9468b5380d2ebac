"""The import hook, through the snapshots that use it."""

import importlib
import os
import sys
import time
import traceback

import pytest

from rlrun.config.snapshot import Snapshot, fingerprint
from rlrun.config.user_code import load_object
from tests.runs.project import write

MAIN = "def value():\n    import frozen_helper\n    return frozen_helper.VALUE\n"


@pytest.fixture(autouse=True)
def clean_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("frozen_helper", None)


def taken(folder, earlier=None):
    snapshot = Snapshot(earlier, frozen=bool(earlier))
    snapshot.collect([str(folder / "main.py")])
    return snapshot


def value_in(snapshot, folder):
    with snapshot.in_use():
        return load_object(f"{folder}/main.py:value", "key")()


def project(folder, value):
    return write(folder, {"main.py": MAIN, "frozen_helper.py": f"VALUE = {value}"})


def test_the_process_is_left_as_it_was(tmp_path):
    snapshot = taken(project(tmp_path, 1))
    project(tmp_path, 2)
    before = list(sys.path), list(sys.meta_path)
    assert value_in(snapshot, tmp_path) == 1
    assert (sys.path, sys.meta_path) == before and "frozen_helper" not in sys.modules


def test_helpers_of_one_name_in_two_folders_stay_apart_in_a_sweeps_copy(tmp_path):
    folders = [project(tmp_path / name, value) for name, value in (("a", 1), ("b", 2))]
    together = Snapshot()
    for file in (file for folder in folders for file in taken(folder).files):
        together.add(file)
    together.save(tmp_path)
    for folder in folders:
        project(folder, 9)
    kept = Snapshot.load(tmp_path)
    assert [value_in(taken(folder, kept), folder) for folder in folders] == [1, 2]
    assert list(taken(folders[1], kept).fingerprints()) == ["frozen_helper.py", "main.py"]


def test_a_module_that_the_user_imported_keeps_its_patches_until_its_file_is_edited(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(project(tmp_path, 1))
    helper = importlib.import_module("frozen_helper")
    helper.VALUE = 5
    assert value_in(taken(tmp_path), tmp_path) == 5
    project(tmp_path, 2)
    os.utime(tmp_path / "frozen_helper.py", (time.time() + 5,) * 2)
    assert value_in(taken(tmp_path), tmp_path) == 2
    assert sys.modules["frozen_helper"] is helper


def test_a_traceback_shows_the_lines_that_ran(tmp_path):
    snapshot = taken(project(tmp_path, "1 / 0"))
    snapshot.save(tmp_path)
    project(tmp_path, 2)
    with pytest.raises(ZeroDivisionError) as caught:
        value_in(snapshot, tmp_path)
    assert traceback.extract_tb(caught.tb)[-1].line == "VALUE = 1 / 0"


def test_an_installed_package_is_not_held(tmp_path, monkeypatch):
    target = write(tmp_path / "target", {"frozen_helper.py": "VALUE = 3", "frozen_helper-1.dist-info/METADATA": ""})
    monkeypatch.syspath_prepend(target)
    snapshot = taken(write(tmp_path / "own", {"main.py": "import yaml\n" + MAIN}))
    assert value_in(snapshot, tmp_path / "own") == 3
    assert list(snapshot.fingerprints()) == ["main.py"]


def test_values_that_python_calls_equal_are_other_versions():
    sources = [b"x = 1", b"x = 1.0", b"x = True", b"x = '1'", b"x = None", b"x = []", b"x = ()", b"x = (", b""]
    assert len(set(map(fingerprint, sources))) == len(sources)
