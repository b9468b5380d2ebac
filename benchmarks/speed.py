"""Env steps a second of rlrun and Stable-Baselines3, run in turn on one pinned core.

    pip install ".[bench,mujoco]"
    python benchmarks/speed.py [--repeats 3] [--cpu-time] [SETTING ...]

Every run is a fresh process. Both libraries get the same env, number of steps, networks, optimizer and
hyperparameters. rlrun has its guards on and logs to metrics.jsonl and offline wandb; Stable-Baselines3
logs to CSV.

`short` times a whole run of 1,000 steps, from the interpreter's start to its exit. rlrun runs as it does by default,
with its checks, evaluations, checkpoints, curve and offline wandb. Stable-Baselines3 only trains.
"""

import argparse
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import types
from dataclasses import dataclass
from pathlib import Path

LEARNING_RATE = 3e-4
SHORT = "short"
SHORT_RUNS = {
    "rlrun": ["-m", "rlrun", "total_steps=1000"],
    "SB3": [
        "-c",
        "from stable_baselines3 import PPO; from stable_baselines3.common.env_util import make_vec_env; "
        "PPO('MlpPolicy', make_vec_env('CartPole-v1', 8), n_steps=128, batch_size=128, device='cpu').learn(1000)",
    ],
}


@dataclass(frozen=True)
class Setting:
    env: str
    algo: str
    copies: int
    rollout_steps: int
    minibatch_size: int
    epochs: int
    total_steps: int
    custom_model: bool = False
    lstm: int = 0  # its width. The peer is then sb3-contrib's RecurrentPPO

    def overrides(self) -> list[str]:
        """rlrun's form of the setting. What it leaves open takes Stable-Baselines3's defaults."""
        ppo = self.algo == "ppo"
        model = ["model=custom", f"model.id={Path(__file__).resolve().with_name('plain_mlp.py')}:PlainMlp"]
        memory = f"model.memory=lstm model.memory_size={self.lstm} model.sequence_length={self.rollout_steps}"
        return [
            *(memory.split() if self.lstm else []),
            *(model if self.custom_model else ["model.hidden_sizes=[64,64]", "model.activation=tanh"]),
            *f"env.id={self.env} env.num_envs={self.copies} total_steps={self.total_steps}".split(),
            *f"algo={self.algo} algo.rollout_steps={self.rollout_steps} algo.epochs={self.epochs}".split(),
            *f"algo.minibatch_size={self.minibatch_size} algo.normalize_advantages={ppo}".split(),
            *f"algo.gae_lambda={0.95 if ppo else 1.0} algo.clip_range={0.2 if ppo else 'null'}".split(),
            *["model.normalize_obs=false", "model.init_log_std=0", "algo.normalize_values=false", "algo.noise_beta=0"],
            *["algo.gamma=0.99", "algo.entropy_coef=0", "algo.value_coef=0.5", "algo.target_kl=null"],
            *[f"optim.lr={LEARNING_RATE}", "optim.schedule=constant", "optim.max_grad_norm=0.5"],
            *["trainer.accelerator=cpu", "trainer.threads=1", "eval.episodes=0", "eval.final_episodes=1"],
        ]


@dataclass(frozen=True)
class ReplaySetting:
    """One env copy, and one update after every `rollout_steps` steps, from step 100 on."""

    env: str
    algo: str
    width: int
    rollout_steps: int
    minibatch_size: int
    total_steps: int
    copies: int = 1

    def overrides(self) -> list[str]:
        dqn = ["algo.n_steps=1", "algo.target_every=2500", f"algo.epsilon_steps={self.total_steps // 10}"]
        return [
            *f"env.id={self.env} env.num_envs=1 total_steps={self.total_steps} algo={self.algo}".split(),
            *[f"model.hidden_sizes=[{self.width},{self.width}]", "model.activation=relu", "model.normalize_obs=false"],
            *[f"algo.rollout_steps={self.rollout_steps}", f"algo.updates_per_step={1 / self.rollout_steps}"],
            *[f"algo.minibatch_size={self.minibatch_size}", "algo.learning_starts=100", "algo.buffer_size=1000000"],
            *(dqn if self.algo == "dqn" else ["algo.temperature=1"]),
            "algo.normalize_returns=false",
            *[f"optim.lr={LEARNING_RATE}", "optim.schedule=constant"],
            *["trainer.accelerator=cpu", "trainer.threads=1", "eval.episodes=0", "eval.final_episodes=1"],
        ]


SETTINGS: dict[str, Setting | ReplaySetting] = {
    "ppo-1x2048": Setting("CartPole-v1", "ppo", 1, 2048, 64, 10, 20_480),
    "ppo-8x32": Setting("CartPole-v1", "ppo", 8, 32, 256, 20, 40_960),
    "ppo-64x64": Setting("CartPole-v1", "ppo", 64, 64, 1024, 4, 163_840),
    "ppo-halfcheetah": Setting("HalfCheetah-v5", "ppo", 1, 2048, 64, 10, 16_384),
    "a2c-8x5": Setting("CartPole-v1", "a2c", 8, 5, 40, 1, 60_000),
    "ppo-custom": Setting("CartPole-v1", "ppo", 1, 2048, 64, 10, 12_288, custom_model=True),
    "lstm-64": Setting("CartPole-v1", "ppo", 8, 32, 256, 20, 4_096, lstm=64),
    "lstm-256": Setting("CartPole-v1", "ppo", 1, 128, 128, 10, 1_024, lstm=256),
    "sac-64": ReplaySetting("Pendulum-v1", "sac", 64, 1, 100, 2_000),
    "sac-256": ReplaySetting("Pendulum-v1", "sac", 256, 1, 256, 800),
    "dqn": ReplaySetting("CartPole-v1", "dqn", 64, 4, 32, 12_000),
}


def train_rlrun(overrides: list[str], folder: Path, cpu_time: bool) -> float:
    """Returns the seconds of the training loop."""
    from rlrun.cli.main import main as command_line

    if cpu_time:
        from rlrun.training import stopwatch

        stopwatch.time = types.SimpleNamespace(monotonic=time.process_time)
    if code := command_line([*overrides, f"hydra.run.dir={folder}"]):
        sys.exit(code)
    return json.loads((folder / "run.json").read_text())["train_seconds"]


def train_sb3(setting: Setting | ReplaySetting, seed: int, folder: Path, cpu_time: bool) -> float:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure

    torch.set_num_threads(1)
    envs = make_vec_env(setting.env, setting.copies, seed, env_kwargs={"disable_env_checker": True})
    shared = {"learning_rate": LEARNING_RATE, "seed": seed, "device": "cpu"}
    if isinstance(setting, ReplaySetting):
        shared |= {"policy_kwargs": {"net_arch": [setting.width] * 2}, "batch_size": setting.minibatch_size}
        kind = {"sac": sb3.SAC, "dqn": sb3.DQN}[setting.algo]
        model = kind("MlpPolicy", envs, learning_starts=100, train_freq=setting.rollout_steps, **shared)
    elif setting.algo == "ppo":
        shared["n_steps"] = setting.rollout_steps
        shared |= {"batch_size": setting.minibatch_size, "n_epochs": setting.epochs}
        if setting.lstm:
            from sb3_contrib import RecurrentPPO

            model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": setting.lstm}, **shared)
        else:
            model = sb3.PPO("MlpPolicy", envs, **shared)
    else:
        model = sb3.A2C("MlpPolicy", envs, n_steps=setting.rollout_steps, use_rms_prop=False, **shared)
    model.set_logger(configure(str(folder), ["csv"]))
    clock = time.process_time if cpu_time else time.monotonic
    start = clock()
    model.learn(setting.total_steps)
    return clock() - start


def work(library: str, name: str, seed: int, cpu_time: bool, scratch: Path) -> None:
    setting = SETTINGS[name]
    if library == "rlrun":
        overrides = [*setting.overrides(), f"seed={seed}", "logger.mode=offline"]
        loop = train_rlrun(overrides, scratch / "run", cpu_time)
    else:
        loop = train_sb3(setting, seed, scratch, cpu_time)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    (scratch / "result.json").write_text(json.dumps({"loop": loop, "memory": megabytes}))


def timed(command: list[str], cpu_time: bool) -> float:
    """The seconds of a whole process, which runs in a folder of its own."""

    def clock() -> float:
        return sum(os.times()[2:4]) if cpu_time else time.monotonic()

    env = os.environ | {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    with tempfile.TemporaryDirectory() as folder:
        start = clock()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        elapsed = clock() - start
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return elapsed


def measure(library: str, name: str, seed: int, cpu_time: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        job = json.dumps([library, name, seed, cpu_time, scratch])
        elapsed = timed([sys.executable, str(Path(__file__).resolve()), "--work", job], cpu_time)
        result = json.loads(Path(scratch, "result.json").read_text())
    return result | {"speed": SETTINGS[name].total_steps / result["loop"], "rest": elapsed - result["loop"]}


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def row(name: str, pairs: list[tuple[dict[str, float], ...]]) -> str:
    def medians(key: str, form: str) -> list[str]:
        return [format(statistics.median(run[key] for run in runs), form) for runs in zip(*pairs, strict=True)]

    ratios = [ours["speed"] / theirs["speed"] for ours, theirs in pairs]
    ratio = f"{statistics.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"
    memory = " / ".join(medians("memory", ".0f"))
    cells = [name, *medians("speed", ",.0f"), ratio]
    return f"| {' | '.join([*cells, ' / '.join(medians('rest', '.1f')), memory])} |"


def print_short_runs(repeats: int, cpu_time: bool) -> None:
    # The first round fills the caches.
    rounds = [[timed([sys.executable, *run], cpu_time) for run in SHORT_RUNS.values()] for _ in range(repeats + 1)][1:]
    cells = [f"{statistics.median(own):.1f} ({min(own):.1f} to {max(own):.1f})" for own in zip(*rounds, strict=True)]
    print(f"\n| Median seconds (range) | {' | '.join(SHORT_RUNS)} |\n|---|---|---|")
    print(f"| A whole run of 1,000 steps | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*", help=f"some of: {', '.join([*SETTINGS, SHORT])}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(*args.work[:-1], Path(args.work[-1]))
    if unknown := set(args.settings) - {*SETTINGS, SHORT}:
        parser.error(f"unknown settings {', '.join(unknown)}; choose from {', '.join([*SETTINGS, SHORT])}")
    pin_to_one_core()
    names = args.settings or [*SETTINGS, SHORT]
    if set(names) - {SHORT}:
        print(
            "| Setting | rlrun, steps/s | SB3, steps/s | Median ratio (range) | Start-up and exit, s: rlrun / SB3 ",
            end="",
        )
        print("| Peak MB: rlrun / SB3 |\n" + "|---" * 6 + "|")
    for name in [name for name in names if name != SHORT]:
        # Fill the kernels' cache, as any earlier run would have.
        timed([sys.executable, "-m", "rlrun", *SETTINGS[name].overrides(), "total_steps=256", "logger=none"], False)
        pairs = [
            tuple(measure(library, name, seed, args.cpu_time) for library in ("rlrun", "sb3"))
            for seed in range(args.repeats)
        ]
        print(row(name, pairs), flush=True)
    if SHORT in names:
        print_short_runs(args.repeats, args.cpu_time)


if __name__ == "__main__":
    main()
