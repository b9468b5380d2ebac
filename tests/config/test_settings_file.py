import dataclasses

import pytest
import yaml

from rlrun.config.compose import compose
from rlrun.errors import UsageError

SETTINGS = """
seed: 3
algo: a2c
optim:
model: {hidden_sizes: [8, 4]}
env:
  id: Acrobot-v1
  kwargs: {label: "it's a, b", code: "007", rate: 1e-3, size: "${seed}", nothing: null, flag: true}
  wrappers:
    - {id: TimeLimit, kwargs: {max_episode_steps: 5}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plain_file_changes_the_defaults_and_the_command_line_wins(tmp_path, encoding):
    file = tmp_path / "mine.yml"
    file.write_text(SETTINGS, encoding)
    config = compose(["seed=4"], primary=file).config
    assert (config.algo, config.optim) == (compose(["algo=a2c"]).config.algo, compose(["algo=a2c"]).config.optim)
    assert config.model.hidden_sizes == [8, 4]
    kwargs = {"label": "it's a, b", "code": "007", "rate": 0.001, "size": 4, "nothing": None, "flag": True}
    assert config.env.kwargs == kwargs
    assert config.env.wrappers == [{"id": "TimeLimit", "kwargs": {"max_episode_steps": 5}}]
    assert compose(["algo=ppo"], primary=file).config.algo.clip_range == 0.2


def test_a_file_that_names_no_algorithm_trains_ppo(tmp_path):
    (tmp_path / "mine.yaml").write_text("algo: {gamma: 0.9}")
    assert compose([], primary=tmp_path / "mine.yaml").config == compose(["algo.gamma=0.9"]).config


def test_a_runs_config_takes_other_loggers_and_keeps_its_other_options(tmp_path):
    file = tmp_path / "config.yaml"
    first = compose([]).config
    file.write_text(yaml.safe_dump(dataclasses.asdict(first)))
    again = compose(["logger=none", "algo=ppo"], primary=file).config
    assert (again.logger.uses("wandb"), again.algo) == (False, first.algo)
    with pytest.raises(UsageError, match="algo=ppo, which cannot become algo=a2c"):
        compose(["algo=a2c"], primary=file)


@pytest.mark.parametrize("content", ["", "- a", "seed: [", "sed: 1", "algo: pop", "seed:", "just words"])
def test_a_bad_file_is_a_usage_error(tmp_path, content):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(UsageError):
        compose([], primary=tmp_path / "mine.yaml")
