"""How format2_project/ was written, by the code of commit 8689a87. It is a record: never write the folder again.

    PYTHONPATH=CHECKOUT_OF_8689a87 python make_format2_project.py

It follows make_format1_project.py, with the kinds of run that format 2 added.
"""

import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
from make_format1_project import GRAPH, MLP, PLACE, QUIET, STEPS, decision, outcome, write

import rlrun
from rlrun.cli.main import main
from tests.domains.preference.text import tiny

STORED = Path(__file__).resolve().parent / "format2_project"
REPLAY = "model.hidden_sizes=[4] algo.buffer_size=512 algo.learning_starts=32 algo.minibatch_size=8"
STOPPING = f"{MLP} env.id=Pendulum-v1 model.normalize_obs=true env.wrappers=[./own.py:Stopping]"
RUNS = {
    "compiled": f"{MLP} env=cartpole",
    "own_compiled": f"{MLP} env.id=./own.py:Slider env.vectorization=compiled",
    "own_env": f"{MLP} env.id=./own.py:Gauge trainer.callbacks=[./own.py:Counting]",
    "async": f"{MLP} env.id=CartPole-v1 env.vectorization=async",
    "native": f"{MLP} env.id=CartPole-v1 env.vectorization=native",
    "normalized": f"{MLP} env.id=CartPole-v1 env.wrappers=[NormalizeObservation,NormalizeReward]",
    "lstm": f"{MLP} env=cartpole_novel model.memory_size=4",
    "sac": f"env=pendulum algo=sac {REPLAY}",
    "dqn": f"env=cartpole algo=dqn {REPLAY}",
    "own_algorithm": "env.id=CartPole-v1 env.num_envs=2 algo=custom algo.id=./own.py:Imitator algo.rollout_steps=16 "
    "model.hidden_sizes=[4]",
    "turns": f"{MLP} env=pettingzoo env.id=pettingzoo.classic.tictactoe_v3:env",
    "portfolio": f"{MLP} env=portfolio env.prices=prices.csv env.episode_days=10 env.policies=shared",
    "external": f"{MLP} env=external env.command=[python3,program.py] algo=reinforce",
    "preference": "env=preference env.data=votes.csv algo=nash_md env.num_envs=2 algo.rollout_steps=16",
    "tsp": f"env=tsp {GRAPH} algo=ppo",
    "atsp": f"env=atsp {GRAPH} algo=reinforce",
    "op": f"env=op {GRAPH} algo=a2c",
    "text": "env=text model.id=./tiny_gpt2 env.data=prompts.txt env.judge=./own.py:more_rock env.max_new_tokens=3 "
    "env.num_envs=2 env.samples=8",
    "interrupted": STOPPING,
}
SWEEPS = {
    "grid": f"{STOPPING} seed=0,1,2",
    "search": f"{MLP} env=cartpole hydra/sweeper=optuna hydra.sweeper.n_trials=2 optim.lr=interval(0.001,0.01)",
}

if __name__ == "__main__":
    shutil.copytree(tiny.folder(), STORED / "tiny_gpt2", dirs_exist_ok=True)
    shutil.copy(tiny.prompts_file(), STORED)
    shutil.copytree(STORED, PLACE)
    os.chdir(PLACE)
    for name, words in RUNS.items():
        write(name, f"{words} hydra.run.dir={name}", ".")
    settings = [*QUIET.split(), *STEPS.split(), "model.hidden_sizes=[4]", "hydra.run.dir=from_python"]
    rlrun.train(settings, env=lambda: gym.make("CartPole-v1", max_episode_steps=30))
    for name, words in SWEEPS.items():
        write(name, f"-m {words} sweep.devices=1 hydra.sweep.dir={name}", "grid/1/run.json")
    left_out = shutil.ignore_patterns("*.log", "logs", "*.png", "*.lock", "previous.ckpt", "__pycache__")
    shutil.copytree(PLACE, STORED, ignore=left_out, dirs_exist_ok=True)

    expected = {name: {} if name == "text" else decision(name) for name in [*RUNS, "from_python"]}
    for name in expected:
        main(["resume", name, *([] if name == "interrupted" else ["total_steps=256"])])
        expected[name]["resumed"] = outcome(name)
    main(["resume", "grid"])
    expected |= {f"grid/{job}": {"resumed": outcome(f"grid/{job}")} for job in (1, 2)}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items()]
    (STORED / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.rmtree(PLACE)
