"""Env steps a second of PPO on rlrun's compiled envs and in rejax, run in turn on one pinned core.

    python -m venv peer && peer/bin/pip install rejax==0.1.3 gymnax==0.0.9
    python benchmarks/rejax_speed.py --peer peer/bin/python [--repeats 3] [--cpu-time] [SETTING ...]

Every run is a fresh process. Both get the same task, number of steps, networks (two 64×64) and hyperparameters.
rlrun has its guards on and logs to metrics.jsonl and offline wandb. rejax's compiled `train` is timed alone, without
its compiling, and with no evaluation or logging.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from speed import LEARNING_RATE, Setting, pin_to_one_core, train_rlrun


@dataclass(frozen=True)
class Row:
    setting: Setting
    activation: str


ROWS = {
    "pendulum-4x1024": Row(Setting("Pendulum-v1", "ppo", 4, 1024, 256, 2, 2_048_000), "relu"),
    "cartpole-64x64": Row(Setting("CartPole-v1", "ppo", 64, 64, 1024, 4, 1_228_800), "tanh"),
    "cartpole-8x32": Row(Setting("CartPole-v1", "ppo", 8, 32, 256, 20, 256_000), "tanh"),
}


def train_rejax(row: Row, seed: int, cpu_time: bool) -> float:
    """Returns the seconds of the training loop."""
    import jax
    from rejax import PPO

    setting = row.setting
    algorithm = PPO.create(
        env=setting.env,
        agent_kwargs={"activation": row.activation, "hidden_layer_sizes": (64, 64)},
        num_envs=setting.copies,
        num_steps=setting.rollout_steps,
        num_epochs=setting.epochs,
        num_minibatches=setting.copies * setting.rollout_steps // setting.minibatch_size,
        total_timesteps=setting.total_steps,
        eval_freq=setting.total_steps,
        skip_initial_evaluation=True,
        learning_rate=LEARNING_RATE,
        max_grad_norm=0.5,
        gamma=0.99,
        gae_lambda=0.95,
        clip_eps=0.2,
        ent_coef=0.0,
        vf_coef=0.5,
    ).replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(seed)
    train = jax.jit(algorithm.train).lower(key).compile()
    clock = time.process_time if cpu_time else time.monotonic
    start = clock()
    state, _ = jax.block_until_ready(train(key))
    seconds = clock() - start
    assert int(state.global_step) == setting.total_steps
    return seconds


def work(library: str, name: str, seed: int, cpu_time: bool, scratch: str) -> None:
    row = ROWS[name]
    if library == "rlrun":
        own = [f"model.activation={row.activation}", "env.vectorization=compiled", f"seed={seed}"]
        seconds = train_rlrun([*row.setting.overrides(), *own, "logger.mode=offline"], Path(scratch, "run"), cpu_time)
    else:
        seconds = train_rejax(row, seed, cpu_time)
    Path(scratch, "seconds").write_text(str(seconds))


def speed(python: str, library: str, name: str, seed: int, cpu_time: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, __file__, "--work", json.dumps([library, name, seed, cpu_time, scratch])]
        env = os.environ | {"OMP_NUM_THREADS": "1", "WANDB_ERROR_REPORTING": "false", "JAX_PLATFORMS": "cpu"}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{library} failed on {name}:\n{done.stdout}{done.stderr}")
        return ROWS[name].setting.total_steps / float(Path(scratch, "seconds").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has rejax; by default, this one")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(*args.work)
    if unknown := set(args.settings) - set(ROWS):
        parser.error(f"unknown settings {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    pin_to_one_core()
    pythons = {"rlrun": sys.executable, "rejax": args.peer}
    print("| Setting | rlrun, steps/s | rejax, steps/s | Median ratio (range) |\n" + "|---" * 4 + "|")
    for name in args.settings or ROWS:
        pairs = [
            [speed(python, library, name, seed, args.cpu_time) for library, python in pythons.items()]
            for seed in range(args.repeats)
        ]
        ratios = [ours / theirs for ours, theirs in pairs]
        medians = [f"{statistics.median(speeds):,.0f}" for speeds in zip(*pairs, strict=True)]
        ratio = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {' | '.join([name, *medians, ratio])} |", flush=True)


if __name__ == "__main__":
    main()
