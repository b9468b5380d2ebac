"""PPO on Pong: env steps a second of `env=atari` and of Stable-Baselines3, run in turn on two pinned cores.

    pip install ".[bench,atari]"
    python benchmarks/pong.py [--game Pong] [--wide] [--iterations 4] [--cpu-time] [KEY=VALUE ...]

Both get the preset's settings, sticky actions, 84 x 84 frames in stacks of four, and the same network and optimizer.
Stable-Baselines3 has its own Atari wrappers, and is run with each of its two vector envs; the faster one counts.
Every run is a fresh process, and its first iteration is left out. KEY=VALUE goes to rlrun.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COPIES, ROLLOUT_STEPS, MINIBATCH, EPOCHS, LEARNING_RATE = 8, 128, 256, 4, 2.5e-4
NETWORKS = {False: ([16, 32, 32], 256), True: ([32, 64, 64], 512)}
RUNS = ("rlrun", "DummyVecEnv", "SubprocVecEnv")


def clock(cpu_time: bool) -> float:
    if not cpu_time:
        return time.monotonic()
    return sum(sum(one.cpu_times()[:2]) for one in (psutil.Process(), *psutil.Process().children(recursive=True)))


def train_rlrun(args: argparse.Namespace, folder: Path) -> list[float]:
    """Returns the time at the end of each iteration."""
    from rlrun.cli.main import main as command_line
    from rlrun.training.module import RLModule

    times, iterate = [], RLModule.iterate

    def timed(module: RLModule) -> None:
        iterate(module)
        times.append(clock(args.cpu_time))

    RLModule.iterate = timed
    channels, hidden = NETWORKS[args.wide]
    overrides = [
        *f"env=atari env.id=ALE/{args.game}-v5 env.num_envs={COPIES} algo.rollout_steps={ROLLOUT_STEPS}".split(),
        *f"algo.minibatch_size={MINIBATCH} algo.epochs={EPOCHS} algo.target_kl=null optim.lr={LEARNING_RATE}".split(),
        *[f"model.channels={channels}", f"model.hidden_sizes=[{hidden}]", "optim.schedule=constant"],
        *[f"total_steps={(args.iterations + 1) * COPIES * ROLLOUT_STEPS}", "trainer.accelerator=cpu"],
        *["eval.episodes=0", "eval.final_episodes=1", "eval.max_episode_steps=8", "logger.mode=offline"],
    ]
    if code := command_line([*overrides, *args.overrides, f"hydra.run.dir={folder / 'run'}"]):
        sys.exit(code)
    return times[: args.iterations + 1]


def train_sb3(args: argparse.Namespace, folder: Path) -> list[float]:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    (first, second, third), hidden = NETWORKS[args.wide]

    class SameNetwork(BaseFeaturesExtractor):
        def __init__(self, space) -> None:
            super().__init__(space, hidden)
            self.layers = nn.Sequential(
                *[nn.Conv2d(4, first, 8, 4, 2), nn.ReLU(), nn.Conv2d(first, second, 4, 2, 1), nn.ReLU()],
                *[
                    nn.Conv2d(second, third, 3, 1, 1),
                    nn.ReLU(),
                    nn.Flatten(),
                    nn.Linear(100 * third, hidden),
                    nn.ReLU(),
                ],
            )

        def forward(self, frames: torch.Tensor) -> torch.Tensor:
            return self.layers(frames)

    torch.set_num_threads(1 if args.cpu_time else 2)
    envs = make_atari_env(
        f"ale_py:ALE/{args.game}-v5",
        COPIES,
        seed=0,
        env_kwargs={"frameskip": 1, "disable_env_checker": True},
        wrapper_kwargs={"terminal_on_life_loss": False},
        vec_env_cls=getattr(vec_env, args.work),
    )
    model = PPO(
        "CnnPolicy",
        vec_env.VecFrameStack(envs, 4),
        **{"learning_rate": LEARNING_RATE, "n_steps": ROLLOUT_STEPS, "batch_size": MINIBATCH, "n_epochs": EPOCHS},
        **{"clip_range": 0.1, "ent_coef": 0.01, "seed": 0, "device": "cpu"},
        policy_kwargs={"features_extractor_class": SameNetwork, "net_arch": []},
    )
    model.set_logger(configure(str(folder), ["csv"]))
    times, train = [], model.train

    def timed() -> None:
        train()
        times.append(clock(args.cpu_time))

    model.train = timed
    model.learn((args.iterations + 1) * COPIES * ROLLOUT_STEPS)
    envs.close()
    return times


def measure(name: str, args: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        one_thread = ["trainer.threads=1"] * args.cpu_time
        command = [sys.executable, __file__, "--work", name, "--folder", scratch, *sys.argv[1:], *one_thread]
        env = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
        done = subprocess.run(command, env=env | {"WANDB_ERROR_REPORTING": "false"}, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stdout}{done.stderr}")
        times = json.loads(Path(scratch, "times.json").read_text())
    return args.iterations * COPIES * ROLLOUT_STEPS / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--wide", action="store_true", help="the widths of Mnih et al. (2015)")
    parser.add_argument("--iterations", type=int, default=4)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time on one thread, for a busy machine")
    parser.add_argument("--work", choices=RUNS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.work:
        times = (train_rlrun if args.work == "rlrun" else train_sb3)(args, args.folder)
        (args.folder / "times.json").write_text(json.dumps(times))
        return
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    ours, *theirs = (measure(name, args) for name in RUNS)
    print("| Game | rlrun, steps/s | SB3 with DummyVecEnv | SB3 with SubprocVecEnv | Ratio to the faster |")
    print("|---" * 5 + "|")
    print(f"| {args.game} | {ours:,.0f} | {theirs[0]:,.0f} | {theirs[1]:,.0f} | {ours / max(theirs):.1f}× |")


if __name__ == "__main__":
    main()
