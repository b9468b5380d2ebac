import itertools
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.config.compose import compose
from rlrun.config.groups import CONF_DIR, options
from rlrun.errors import UsageError


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("optim.lrr=1e-3", "Did you mean optim.lr?"),
        ("+sed=3", "Did you mean seed?"),
        ("algo=pop", "Did you mean ppo?"),
        ("optimizer=lion", "Did you mean optim?"),
        ("lr=0.1", "Did you mean optim.lr?"),
        ("algo.ent_coef=0.1", "Did you mean algo.entropy_coef?"),
        ("trainr.devices=2", "Did you mean trainer.devices?"),
        ("algo.gamma=1.5", "between 0 and 1"),
        ("optim.lr=-1", "at least 0"),
        ("optim.lr=nan", "must be finite"),
        ("total_steps=1.5", "a whole number"),
        ("guards.enabled=maybe", "true or false"),
        ("optim.schedule=cosin", "Did you mean cosine?"),
        ("model.hidden_sizes=64", "must be a list"),
        ("model.hidden_sizes=[64,0]", "between 1 and"),
        ("model.embed_dim=32", "It is a key of model=graph_attn"),
        ("model.hidden_sizes=null", "'model.hidden_sizes=[a,b]'"),
        ("algo.clip_range=None", "write algo.clip_range=null"),
        ("env.max_episode_steps=5", "Did you mean env.kwargs.max_episode_steps?"),
        ("env.gravity=3", "env.kwargs.gravity"),
        ("env=CartPole-v1", "env.id=CartPole-v1"),
        ("seed=0,1", "Add -m"),
        ("trainer=cpu", "is a section"),
        ("seed", "key=value"),
        ("seed=${nothing}", "nothing"),
        ("model=custom", "needs model.id"),
        ("model=graph_attn model.num_heads=5", "1, 2, 4, 8, 16 would"),
        ("env=tsp model=cnn", "Use model=graph_attn"),
        ("algo=nash_md env=cartpole", "Use env=preference"),
        ("algo.baseline=starts_mean", "env=tsp"),
        ("algo=reinforce algo.whole_episodes=false", "algo.baseline=critic"),
    ],
)
def test_a_mistake_gets_exit_code_2_and_a_way_out(cli, overrides, expected):
    result = cli(*overrides.split())
    assert result.returncode == 2
    assert expected in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_help_and_config_errors_import_no_torch():
    script = (
        "import sys; from rlrun.cli.main import COMMANDS, main\n"
        "assert main(['--help']) == 0 and main(['algo=pop']) == main(['check', 'sed=1']) == 2\n"
        "for command in COMMANDS:\n"
        "    try: main([command, '--help'])\n"
        "    except SystemExit as exit: assert exit.code == 0\n"
        "assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "graph_attn" in result.stdout


def test_every_shipped_config_composes():
    needs = dict.fromkeys(["pettingzoo", "rllib", "problem", "task"], "env.id=a:b") | {"external": "env.command=cat"}
    needs["text"] = "model.id=a/b env.judge=a:b"
    presets = [(path.parent.name, path.stem) for path in CONF_DIR.glob("preset/*/*.yaml")]
    presets = [(env, algo) for env, algo in presets if algo in options("algo")]
    bare = [(env, "nash_md" if env == "preference" else "ppo") for env in options("env")]
    for (env, algo), optim in zip({*presets, *bare}, itertools.cycle(["adamw", "lion", "hybrid"])):
        config = compose([f"env={env}", f"algo={algo}", f"optim={optim}", *needs.get(env, "seed=1").split()]).config
        assert (config.env.name, config.algo.name, config.optim.name) == (env, algo, optim)
    for experiment in options("experiment"):
        assert compose([f"experiment={experiment}"]).choices["experiment"] == experiment


def test_the_graph_model_brings_tsp_unless_an_env_is_given():
    assert compose(["model=graph_attn"]).config.env.name == "tsp"
    assert compose(["model=graph_attn", "env=cvrp"]).config.env.name == "cvrp"
    assert compose(["model=graph_attn", "env.id=./graph.py:Env"]).config.env.kind == "gym"


def test_a_presets_rate_belongs_to_one_optimizer_and_the_command_line_wins(tmp_path):
    for name, text in {
        "env/maze.yaml": "id: Maze-v0",
        "preset/maze/ppo.yaml": "# @package _global_\nalgo: {epochs: 3}\ntuned_lr: {adamw: 0.125}",
        "algo/ppo.yaml": "epochs: 99",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    composed = compose(["env=maze"], [tmp_path])
    assert (composed.config.optim.lr, composed.config.algo.epochs) == (0.125, 3)
    assert "algo/ppo.yaml is ignored" in composed.notices[0]
    assert compose(["env=maze", "optim=lion"], [tmp_path]).config.optim.lr == compose(["optim=lion"]).config.optim.lr
    chosen = compose(["optim.lr=0.5", "algo.epochs=7", "env=maze"], [tmp_path]).config
    assert (chosen.optim.lr, chosen.algo.epochs) == (0.5, 7)


@pytest.mark.parametrize("content", [b"id: [", b"- a list", b"id: \xff\xfe", b"id: a\nid: b"])
def test_a_broken_config_file_is_a_usage_error(tmp_path, content):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "mine.yaml").write_bytes(content)
    with pytest.raises(UsageError):
        compose(["env=mine"], [tmp_path])


def test_awkward_values_arrive_as_typed():
    config = compose(["total_steps=1e6", "env.id=./a=b/é.py:Env", "env.kwargs.size=${seed}", "seed=4"]).config
    assert (config.total_steps, config.env.id, config.env.kwargs) == (1_000_000, "./a=b/é.py:Env", {"size": 4})


@given(st.floats(-2, 2))
def test_gamma_is_accepted_exactly_inside_its_range(gamma):
    from rlrun.config.validate import validate

    if 0 <= gamma <= 1:
        assert validate({"algo": {"gamma": gamma}}).algo.gamma == gamma
    else:
        with pytest.raises(UsageError):
            validate({"algo": {"gamma": gamma}})
