"""What runs on the mock CUDA device. A new model, algorithm or kind of env adds a line to CASES."""

import shlex

from tests import toys
from tests.conftest import ROOT
from tests.domains.preference.text import tiny
from tests.envs.external.programs import program
from tests.pretrain import envs as pretrain

STEPS = ["env.num_envs=2", "algo.rollout_steps=4", "algo.minibatch_size=8", "algo.epochs=1"]
GRAPH = ["model=graph_attn", "model.embed_dim=8", "model.num_heads=2", "model.num_layers=1"]
NODES = ["env.num_nodes=4", "env.num_envs=2", "env.num_starts=2", "algo.epochs=1"]
GREEDY = ["algo=reinforce", "algo.baseline=greedy_rollout", "algo.baseline_every=1", "algo.baseline_instances=4"]
AUXILIARY = ROOT / "examples" / "auxiliary_loss.py"
TURNS = ROOT / "tests" / "envs" / "turn_envs.py"
ONE_STEP = ["env.num_envs=2", "algo.rollout_steps=1"]
REPLAYED = [*ONE_STEP, "algo.learning_starts=0", "algo.minibatch_size=4", "algo.updates_per_step=0.5"]
TD3 = ROOT / "examples" / "td3.py:TD3"
TAUGHT = [*pretrain.named("Recall"), pretrain.expert("Recaller"), "pretrain.expert_steps=16", "pretrain.epochs=1"]
NORMALIZED = ["model.normalize_obs=true", "algo.normalize_returns=true"]


def custom(name, *kwargs):
    return ["model=custom", f"model.id={ROOT}/tests/gpu/models.py:{name}", *(f"model.kwargs.{k}" for k in kwargs)]


def example(name):
    return f"env.id={ROOT}/examples/{name}"


CASES = {
    "ppo": ["algo=ppo", *STEPS],
    "a2c, lion, discrete observations": ["algo=a2c", "optim=lion", "env.id=FrozenLake-v1", *STEPS],
    "reinforce, hybrid": ["algo=reinforce", "optim=hybrid", *STEPS],
    "continuous actions, normalizers": ["env=pendulum", *NORMALIZED, *STEPS],
    "bfloat16": ["trainer.precision=bf16-mixed", *STEPS],
    "custom model and optimizer": [*toys.model("Net"), *toys.optim("Pair"), *STEPS],
    "a model that moves itself": [*custom("Placed", "moves=[itself]"), *STEPS],
    "a model that moves its input": [*custom("Placed", "moves=[input]"), *STEPS],
    "a lazy model that moves both": [*custom("Lazy"), *STEPS],
    "a model with an LSTM": [*custom("Recurrent"), *STEPS],
    "a masked action of choices and amounts": ["env.id=tests.envs.nested_envs:Order", *STEPS],
    "a vector env": ["env.id=CartPole-v1", "env.vectorization=native", *STEPS],
    "lstm": ["env=cartpole_novel", "model.memory_size=4", *STEPS],
    "cnn with a gru, bfloat16": ["env=lamps", "model=cnn", "model.memory=gru", "trainer.precision=bf16-mixed", *STEPS],
    "a custom model with memory": ["model=custom", f"model.id={ROOT}/examples/recurrent.py:Recurrent", *STEPS],
    "cnn": ["env=lamps", "model=cnn", *STEPS],
    "a graph with masks": [*GRAPH, example("courier.py:Courier"), *STEPS],
    "tsp": [*GRAPH, "env=tsp", *NODES],
    "tsp, mlp": ["model=mlp", "env=tsp", *NODES],
    "tsp, greedy baseline": [*GRAPH, "env=tsp", *GREEDY, *NODES, "env.num_starts=1"],
    "cvrp, shared baseline": [*GRAPH, "env=cvrp", "algo=reinforce", "algo.baseline=starts_mean", *NODES],
    "atsp of several sizes": [*GRAPH, "env=atsp", *NODES, "env.num_nodes=[3,4]"],
    "orienteering": [*GRAPH, "env=op", *NODES],
    "a graph with edges": [*GRAPH, example("one_way.py:OneWay"), *STEPS],
    "a user's problem": [*GRAPH, "env=problem", example("knapsack.py:Knapsack"), *NODES],
    "pettingzoo": ["env=pettingzoo", "env.id=mpe2.simple_spread_v4:parallel_env", *STEPS],
    "self-play, central critic": ["env=pettingzoo", f"env.id={TURNS}:Nim", "algo.baseline=central_critic", *STEPS],
    "rllib": ["env=rllib", f"env.id={TURNS}:AsRllib", *STEPS],
    "portfolio": ["env=portfolio", "env.days=40", "env.num_assets=2", "env.episode_days=4", *STEPS],
    "external": ["env=external", f"env.command='{shlex.join(program('fine'))}'", *STEPS],
    "a user's kind of env": ["env=task", example("bandit.py:Bandit"), *STEPS],
    "a user's objective": [
        "model=custom",
        f"model.id={AUXILIARY}:Predictor",
        f"algo.objective={AUXILIARY}:WithPrediction",
        *STEPS,
    ],
    "a user's algorithm": ["algo=custom", f"algo.id={ROOT}/tests/gpu/models.py:Imitation", *STEPS[:2]],
    "sac": ["algo=sac", "env=pendulum", "model.normalize_obs=true", *REPLAYED],
    "dqn with masks": ["algo=dqn", example("courier.py:Courier"), *REPLAYED],
    "dqn with hindsight": ["algo=dqn", "algo.hindsight=true", example("goals.py:BitFlip"), *REPLAYED],
    "td3": ["env=pendulum", "algo=custom", f"algo.id={TD3}", "algo.kwargs.learning_starts=0", *ONE_STEP],
    "an expert, with memory": [*TAUGHT, "model.memory=gru", *STEPS],
    "nash_md": ["env=preference", "algo=nash_md"],
    "a language model": tiny.settings(build=False),
    "fine-tuned first": [*tiny.settings(build=False), f"pretrain.data={tiny.answers_file()}", "pretrain.epochs=1"],
}
