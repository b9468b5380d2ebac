"""A run's folder, below training."""

import enum

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from rlrun.config.validate import validate
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

Level = enum.IntEnum("Level", ["EASY", "HARD"])


@settings(max_examples=10)
@given(st.lists(st.text("01_.eE+-:xy~ é", max_size=6), min_size=20, max_size=20))
@example(["1e3", "1.5E-3", "-1_0e+2", "007", "1.10", "no", "null", "2026-01-01", "1:30", "😀"])
def test_a_stored_config_reads_back_the_same_in_yaml_and_in_hydra(tmp_path_factory, texts):
    folder = RunFolder(tmp_path_factory.getbasetemp())
    kwargs = {"texts": texts, "again": texts, "by_text": dict.fromkeys(texts, 1e-5), "level": Level.HARD}
    folder.write_config(validate({"env": {"kwargs": kwargs}}))
    assert folder.read_config()["env"]["kwargs"] == kwargs
    assert OmegaConf.to_container(OmegaConf.load(folder.path / "config.yaml").env.kwargs) == kwargs


def test_a_run_that_is_refused_after_its_first_checkpoint_leaves_the_users_folder_as_it_was(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError), RunFolder.claim(tmp_path, "") as folder:
        folder.checkpoints.mkdir()
        (folder.checkpoints / "last.ckpt").touch()
        raise UsageError("Out of memory.")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
