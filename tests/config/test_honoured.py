"""A setting is honoured or refused, never ignored."""

import pytest
import yaml

from rlrun.config.compose import compose
from rlrun.errors import UsageError

GLOBAL = "# @package _global_\n"


@pytest.fixture
def conf(tmp_path):
    """conf({"env/maze.yaml": TEXT}) writes a config folder."""

    def write(files, encoding="utf-8"):
        for name, text in files.items():
            (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "conf" / name).write_text(text, encoding)
        return tmp_path / "conf"

    return write


def test_a_name_selects_its_option_wherever_it_is_written(conf):
    names = "algo: {name: a2c}\noptim: {name: lion}\nmodel: {name: cnn}\nenv: {name: acrobot}"
    folder = conf({"plain.yaml": names, "experiment/named.yaml": GLOBAL + names})
    expected = compose(["algo=a2c", "optim=lion", "model=cnn", "env=acrobot"]).config
    assert compose([], primary=folder / "plain.yaml").config == expected
    assert compose(["experiment=named"], [folder]).config == expected
    assert compose(["algo.name=a2c", "optim.kind=lion", "model=cnn", "env.name=acrobot"]).config == expected
    assert compose(["algo=ppo"], primary=folder / "plain.yaml").config.algo.name == "ppo"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("optim.name=sgd", "only relabel optim=adamw"),
        ("env.name=Acrobot-v1", "only relabel env=gym"),
        ("algo=ppo algo.name=a2c", "algo=a2c alone"),
        ("~algo", "cannot be null"),
        ("tuned_lr.adam=0.1", "Did you mean adamw?"),
        ("+hydra.callbacks.a._target_=a.B", "trainer.callbacks"),
        ("hydra.output_subdir=here", "config.yaml"),
        ("hydra.job.name=mine", "nothing refers to"),
        ("hydra.job_logging.root.level=DEBUG", "hydra.verbose"),
        ("hydra/job_logging=stdout", "hydra.verbose"),
        ("hydra.job.num=3", "does not use hydra.job.num"),
        ("hydra.sweep.dir=here", "Add -m"),
        ("-m hydra.sweeper.max_batch_size=2", "sweep.jobs_per_device"),
        ("-m +hydra.launcher.n_jobs=2", "sweep.jobs_per_device"),
        ("-m hydra.mode=RUN", "Leave one of them out"),
        ("model=cnn model._target_=a.B", "model=custom alone"),
        ("env=portfolio env._target_=a.B", "env=gym"),
        ("--cfg job --package optm", "Did you mean optim?"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cli, overrides, expected):
    result = cli(*overrides.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert expected in result.stderr


def test_ones_own_code_may_have_any_name_but_a_stored_run_cannot_be_relabelled(cli, tmp_path):
    assert compose(["env.id=Acrobot-v1", "env.name=swing"]).config.env.name == "swing"
    (tmp_path / "config.yaml").write_text(cli("algo=a2c", "--cfg", "job").stdout)
    repeated = compose([], primary=tmp_path / "config.yaml")
    assert (repeated.config, repeated.notices) == (compose(["algo=a2c"]).config, [])
    with pytest.raises(UsageError, match="only relabel"):
        compose(["algo.name=ppo"], primary=tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("defaults", "given", "same_as"),
    [
        ("[env: acrobot, _self_]", "", "env=acrobot"),
        ("[_self_, env: acrobot]", "logger=none", "env=acrobot logger=none"),
        ("[env/acrobot]", "algo=a2c", "env=acrobot algo=a2c"),
        ("[env: cvrp, _self_]", "model=graph_attn", "env=cvrp model=graph_attn"),
        ("[env: preference, _self_]", "", "env=preference"),
        ("[_self_, override /algo: a2c]", "", "algo=a2c"),
        ("[config, _self_]", "optim=lion", "optim=lion"),
    ],
)
def test_the_groups_that_ones_own_defaults_list_leaves_out_get_their_defaults(conf, defaults, given, same_as):
    folder = conf({"mine.yml": f"defaults: {defaults}\ntotal_steps: 4000"})
    own = compose(given.split(), primary=folder / "mine.yml")
    assert own.config == compose([*same_as.split(), "total_steps=4000"]).config


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce"])
def test_a_list_may_name_its_model_before_its_algorithm(conf, algo):
    folder = conf({"config.yaml": f"defaults: [env: gym, model: graph_attn, algo: {algo}, optim: adamw, _self_]"})
    given = compose(["env=gym", "model=graph_attn", f"algo={algo}"]).config
    assert compose([], primary=folder / "config.yaml").config.algo == given.algo


@pytest.mark.parametrize(
    ("given", "env", "model"),
    [
        ("algo=mine", "gym", "cnn"),
        ("algo.name=mine", "gym", "cnn"),
        ("algo=mine model=mlp", "gym", "mlp"),
        ("experiment=trial", "gym", "cnn"),
        ("env=maze", "maze", "cnn"),
        ("algo=graphs", "tsp", "graph_attn"),
        ("algo=graphs env.id=a:B", "gym", "graph_attn"),
        ("primary", "gym", "cnn"),
    ],
)
def test_an_options_file_can_choose_a_later_group(conf, given, env, model):
    folder = conf(
        {
            "algo/mine.yaml": GLOBAL + "defaults: [override /model: cnn]\nalgo: {kind: custom, id: a:B}",
            "algo/graphs.yaml": "defaults: [override /model: graph_attn]\nkind: custom\nid: a:B",
            "env/maze.yaml": "defaults: [override /algo: mine]\nid: Maze-v0",
            "experiment/trial.yaml": GLOBAL + "defaults: [override /algo: mine]",
            "primary.yaml": "defaults: [algo: mine, _self_]",
        }
    )
    composed = compose([], primary=folder / "primary.yaml") if given == "primary" else compose(given.split(), [folder])
    assert (composed.config.env.name, composed.config.model.kind, composed.config.algo.id) == (env, model, "a:B")


def test_an_env_that_is_chosen_by_its_name_brings_its_model():
    assert compose(["env.name=atari"]).config == compose(["env=atari"]).config


def test_the_folders_of_the_search_path_are_read_as_any_other(conf):
    folder = conf({"env/maze.yml": "id: Maze-v0"}, "utf-16")
    assert compose([f"hydra.searchpath=[{folder}]", "env=maze"]).config.env.id == "Maze-v0"


def test_a_value_that_a_later_entry_replaces_is_named(conf):
    folder = conf({"config.yaml": "defaults: [_self_, algo: ppo]\nalgo: {epochs: 3}"})
    assert "algo.epochs=3 in your config files has no effect" in compose([], primary=folder / "config.yaml").notices[0]


def test_helper_variables_are_kept_apart_from_typos(conf):
    config = "defaults: [env: maze, _self_]\nwidth: 8\npaths: {root: /data, spare: '???'}\nlater: 1\n"
    folder = conf(
        {
            "config.yaml": config + "model:\n  hidden_sizes: ['${width}', '${width}']",
            "env/maze.yaml": "id: Maze-v0\nside: 5\nkwargs: {file: '${paths.root}/maze', size: '${..side}'}",
            "env/other.yaml": "id: Other-v0\nkwargs: {n: '${later}'}",
            "typo.yaml": "defaults: [config, _self_]\ntotal_step: 5",
        }
    )
    composed = compose(["width=4", "later=2"], primary=folder / "config.yaml")
    assert composed.config.model.hidden_sizes == [4, 4]
    assert composed.config.env.kwargs == {"file": "/data/maze", "size": 5}
    assert composed.notices == ["later has no effect, since none of this run's settings refers to it."]
    assert compose(["env=other"], primary=folder / "config.yaml").config.env.kwargs == {"n": 1}
    for name, overrides, meant in (("config", ["paths.rot=/x"], "paths.root"), ("typo", [], "total_steps")):
        with pytest.raises(UsageError, match=f"Did you mean {meant}"):
            compose(overrides, primary=folder / f"{name}.yaml")


def test_an_env_gets_a_mapping_as_written(conf):
    kwargs = {"weights": {"BRK.B": 0.5}, "rewards": {0: -1, 1: 5}, "caps": {"New York": 3, "Zürich": 2}, "a.b": {}}
    file = conf({"mine.yaml": yaml.safe_dump({"env": {"kwargs": kwargs}, "algo.gamma": 0.5})}) / "mine.yaml"
    config = compose([], primary=file).config
    assert (config.env.kwargs, config.algo.gamma) == (kwargs, 0.5)
    changed = compose(["env.kwargs.weights.BRK.B=1", "env.kwargs.rewards.0=2"], primary=file).config.env.kwargs
    assert changed == kwargs | {"weights": {"BRK.B": 1}, "rewards": {0: 2, 1: 5}}


@pytest.mark.parametrize(("suffix", "encoding"), [("yml", "utf-8"), ("yaml", "utf-8-sig"), ("yaml", "utf-16")])
def test_a_preset_is_used_however_it_was_saved(conf, suffix, encoding):
    files = {f"env/maze.{suffix}": "id: Maze-v0", f"preset/maze/ppo.{suffix}": GLOBAL + "algo: {epochs: 3}"}
    composed = compose(["env=maze"], [conf(files, encoding)])
    assert (composed.config.algo.epochs, composed.notices) == (3, [])


def test_a_preset_that_nothing_reads_is_named(conf):
    folder = conf({"preset/gym/PPO.yaml": GLOBAL, "preset/mze/ppo.yaml": GLOBAL, "preset/gym/a2c.yaml": "seed: 1"})
    assert [notice.split()[0] for notice in compose([], [folder]).notices] == [
        str(folder / name) for name in ("preset/gym/PPO.yaml", "preset/mze/ppo.yaml")
    ]
    with pytest.raises(UsageError, match="@package _global_"):
        compose(["algo=a2c"], [folder])


@pytest.mark.parametrize("text", ["2026_01", "1.10", "1e3", "0017", "true"])
def test_names_and_paths_stay_as_typed(conf, text):
    folder = conf({"mine.yaml": f"hydra: {{run: {{dir: {text}}}}}\nlogger: {{name: {text}, tags: [{text}]}}"})
    lines = [f"hydra.run.dir={text}", f"logger.name={text}", f"logger.tags=[{text}]"]
    for composed in (compose(lines), compose([], primary=folder / "mine.yaml")):
        assert (str(composed.run_dir), composed.config.logger.name, composed.config.logger.tags) == (text, text, [text])


def test_a_target_becomes_an_id_and_its_arguments(conf):
    folder = conf(
        {
            "optim/sgd.yaml": "_target_: torch.optim.SGD\n_partial_: true\nlr: 0.5\nmomentum: 0.9",
            "env/lake.yaml": "_target_: gymnasium.make\nid: FrozenLake-v1\nis_slippery: false\nnum_envs: 2",
        }
    )
    config = compose(
        ["optim=sgd", "optim.momentum=0.8", "env=lake", "model._target_=a.Net", "model.n=3"], [folder]
    ).config
    assert (config.optim.id, config.optim.lr, config.optim.kwargs) == ("torch.optim.SGD", 0.5, {"momentum": 0.8})
    assert (config.env.id, config.env.num_envs, config.env.kwargs) == ("FrozenLake-v1", 2, {"is_slippery": False})
    assert (config.model.name, config.model.id, config.model.kwargs) == ("custom", "a.Net", {"n": 3})
    algo = compose(["algo._target_=a.Mine", "algo.gamma=0.5", "algo.share=0.2"]).config.algo
    assert (algo.name, algo.gamma, algo.part) == ("custom", 0.5, ("a.Mine", {"share": 0.2}))
    env = compose(["env._target_=a.Maze", "env.size=4"]).config.env
    assert (env.id, env.kwargs) == ("a.Maze", {"size": 4})


@pytest.mark.parametrize(
    ("overrides", "idle"),
    [
        ("algo=reinforce algo.gae_lambda=0.9 algo.gamma=0.9", ["algo.gae_lambda"]),
        ("algo=a2c algo.clip_range=0.1", ["algo.clip_range"]),
        ("env=tsp algo.rollout_steps=4 env.num_envs=4", ["algo.rollout_steps"]),
        ("env=portfolio env.prices=a.csv env.days=100", ["env.days"]),
        ("env=preference env.smoothing=2", ["env.smoothing"]),
        ("env.timeout=5 sweep.devices=1", ["env.timeout", "sweep.devices"]),
        ("env=tsp algo=reinforce", []),
        ("algo.max_episode_steps=5", ["algo.max_episode_steps"]),
        ("algo=dqn algo.max_episode_steps=5", ["algo.max_episode_steps"]),
        ("algo.max_episode_steps=5 algo.whole_episodes=true", []),
        ("algo=reinforce algo.max_episode_steps=5", []),
        ("model.hidden_sizes=[] model.activation=relu", ["model.activation"]),
        ("model=custom model.id=a:B model.q_network=a:Q", ["model.q_network"]),
    ],
)
def test_a_key_that_the_user_sets_without_effect_is_named(overrides, idle):
    assert [notice.partition(" has no effect")[0] for notice in compose(overrides.split()).notices] == idle


def test_a_key_that_the_envs_spaces_leave_without_effect_is_named(train, capfd):
    settings = [
        "model.init_log_std=-1",
        "total_steps=8",
        "algo=a2c",
        "trainer.backend=torch",
    ]
    for env, idle in (("FrozenLake-v1", 1), ("Pendulum-v1", 0)):
        train(f"env.id={env}", "env.num_envs=1", "trainer.backend=torch", *settings)
        assert capfd.readouterr().out.count("has no effect") == idle
    custom = compose(["model=custom", "model.id=net:Net", "model.normalize_obs=true"]).config.model
    assert "model.normalize_obs has no effect" in next(custom.unused_on(box_observations=False, box_actions=True))
