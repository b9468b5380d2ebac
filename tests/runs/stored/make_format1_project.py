"""How format1_project/ was written, by the code of commit 116cc3c. It is a record: never write the folder again.

    PYTHONPATH=CHECKOUT_OF_116cc3c python make_format1_project.py

The runs are made in a folder that is then removed, so they find their files as any moved run does.
expected.json holds what that code gave for each run: an action, and the outcome of a resume.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import torch

import rlrun
from rlrun.cli.main import main

STORED, PLACE = Path(__file__).resolve().parent / "format1_project", Path("/tmp/project")
QUIET = "logger=none trainer.threads=1 eval.episodes=2 eval.final_episodes=3 eval.every=64 total_steps=128"
STEPS = "env.num_envs=2 algo.rollout_steps=16 algo.minibatch_size=16 algo.epochs=2"
MLP = f"{STEPS} model.hidden_sizes=[4]"
GRAPH = (
    "model=graph_attn model.embed_dim=4 model.num_heads=1 model.num_layers=1 env.num_nodes=5 env.num_envs=4 "
    "env.num_starts=2 algo.minibatch_size=2 optim.warmup_iterations=1"
)
STOPPING = f"{MLP} env.id=Pendulum-v1 model.normalize_obs=true env.wrappers=[./mine.py:Stopping]"
RUNS = {
    "discrete": f"{MLP} env=cartpole optim=hybrid",
    "image": f"{STEPS} env.id=./mine.py:Dot model=cnn model.channels=[2,2,2] model.hidden_sizes=[4] algo=a2c",
    "custom_model": f"{STEPS} env=cartpole model=custom model.id=./mine.py:Net model.kwargs.width=4 optim=lion",
    "pettingzoo": f"{MLP} env=pettingzoo env.id=./mine.py:Pair",
    "portfolio": f"{MLP} env=portfolio env.prices=prices.csv env.episode_days=10 env.policies=shared",
    "external": f"{MLP} env=external env.command=[python3,program.py] algo=reinforce",
    "preference": "env=preference env.data=votes.csv algo=nash_md env.num_envs=2 algo.rollout_steps=16",
    "tsp": f"env=tsp {GRAPH} algo=reinforce algo.baseline=greedy_rollout algo.baseline_every=2 "
    "algo.baseline_instances=8 env.num_starts=1",
    "cvrp": f"env=cvrp {GRAPH} algo=ppo",
    "own_problem": f"env=problem env.id=./mine.py:BestThree {GRAPH} algo=a2c",
    "tsp_subclass": f"env=problem env.id=./mine.py:Strip {GRAPH} algo=reinforce",
    "interrupted": STOPPING,
    "fault": f"{MLP} env.id=./mine.py:Drain",
}
SWEEPS = {
    "grid": f"{STOPPING} seed=0,1,2",
    "search": f"{MLP} env=cartpole hydra/sweeper=optuna hydra.sweeper.n_trials=2 optim.lr=interval(0.001,0.01)",
}


def write(name, words, stop_if):
    os.environ.update(STOP_IF=stop_if, STOP_PID=str(os.getpid()))
    print(name, "ended with", main([*QUIET.split(), *words.split()]))
    del os.environ["STOP_IF"]


def plain(value):
    return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else np.asarray(value).tolist()


def decision(run):
    policy = rlrun.load_policy(run)

    def sample(actor):
        space = actor.policy.spec.observation_space
        space.seed(1)
        return space.sample()

    obs = {agent: sample(actor) for agent, actor in policy._by_agent.items()} or sample(policy._sole)
    return {"obs": plain(obs), "action": plain(policy.act(obs))}


def outcome(run):
    record = json.loads(Path(run, "run.json").read_text())
    weights = torch.load(f"{run}/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    sizes = {key: value.double().abs().sum().item() for key, value in weights.items()}
    return {"steps": record["steps"], "mean_return": record["eval"]["mean_return"], "sizes": sizes}


if __name__ == "__main__":
    shutil.copytree(STORED, PLACE)
    os.chdir(PLACE)
    for name, words in RUNS.items():
        write(name, f"{words} hydra.run.dir={name}", ".")
    for name, words in SWEEPS.items():
        write(name, f"-m {words} sweep.devices=1 hydra.sweep.dir={name}", "grid/1/run.json")
    left_out = shutil.ignore_patterns("*.log", "logs", "*.png", "*.lock", "previous.ckpt", "__pycache__")
    shutil.copytree(PLACE, STORED, ignore=left_out, dirs_exist_ok=True)

    expected = {name: decision(name) for name in RUNS}
    for name in RUNS.keys() - {"fault"}:
        main(["resume", name, *([] if name == "interrupted" else ["total_steps=256"])])
        expected[name]["resumed"] = outcome(name)
    main(["resume", "grid"])
    expected |= {f"grid/{job}": {"resumed": outcome(f"grid/{job}")} for job in (1, 2)}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items()]
    (STORED / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.rmtree(PLACE)
