"""PPO on its defaults, chosen by `env.id` alone, beside Stable-Baselines3's defaults and the Zoo's tuned scores.

    pip install ".[box2d,mujoco]" stable-baselines3
    python benchmarks/defaults.py [--runners rlrun sb3] [--seeds 4 5 6] [--out outputs/defaults] [ENV ...]

Results that are already in --out are reused, and the table shows all of them. Choose defaults on other seeds.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import gymnasium as gym

# The RL Baselines3 Zoo's tuned PPO: one run each, on older versions of the envs.
ZOO = {
    "CartPole-v1": 500,
    "Pendulum-v1": -172,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 88.3,
    "Acrobot-v1": -73.5,
    "LunarLander-v3": 242,
    "LunarLanderContinuous-v3": 271,
    "Hopper-v5": 2410,
    "HalfCheetah-v5": 5819,
    "Swimmer-v5": 282,
    "Walker2d-v5": 3479,
}
EPISODES = 30


def steps_for(env_id: str) -> int:
    """The training budget."""
    return 100_000 if env_id in ("CartPole-v1", "Pendulum-v1") else 1_000_000


def rlrun_return(env_id: str, seed: int, out: Path) -> float:
    """The final policy's mean return. Evaluations during training are left out, which changes no weight."""
    import rlrun

    settings = [f"env.id={env_id}", f"total_steps={steps_for(env_id)}", f"seed={seed}", "logger=none"]
    settings += ["eval.episodes=0", f"eval.final_episodes={EPISODES}", f"hydra.run.dir={out / 'runs' / env_id}-{seed}"]
    return float(rlrun.train(settings).record["eval"]["mean_return"])


def sb3_return(env_id: str, seed: int, out: Path) -> float:
    """The same for `PPO("MlpPolicy", env_id)`."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    # These three only save time: the results are the same but for rounding. 1e-5 is PPO's own default.
    torch.distributions.Distribution.set_default_validate_args(False)
    torch.backends.mkldnn.enabled = False
    fused = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    model = PPO("MlpPolicy", env_id, seed=seed, device="cpu", policy_kwargs=fused).learn(steps_for(env_id))
    return float(evaluate_policy(model, make_vec_env(env_id, 10, seed=1000 + seed), EPISODES)[0])


def random_return(env_id: str, seed: int, out: Path) -> float:
    """The mean return of uniform actions."""
    env = gym.make(env_id)
    env.action_space.seed(seed)
    total = 0.0
    for episode in range(EPISODES):
        env.reset(seed=seed + episode)
        over = False
        while not over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            over = terminated or truncated
    return total / EPISODES


RUNNERS = {"rlrun": rlrun_return, "sb3": sb3_return, "random": random_return}


def measure(runner: str, env_id: str, seed: int, out: Path) -> None:
    """Write one result, unless it is there."""
    file = out / f"{runner}_{env_id}_{seed}.json"
    if not file.exists():
        start = time.process_time()
        mean_return = RUNNERS[runner](env_id, seed, out)
        file.write_text(json.dumps({"return": mean_return, "cpu_seconds": time.process_time() - start}))


def returns(runner: str, env_id: str, out: Path) -> list[float]:
    """Those of every seed that has been measured."""
    return [json.loads(file.read_text())["return"] for file in sorted(out.glob(f"{runner}_{env_id}_*.json"))]


def print_table(env_ids: list[str], out: Path) -> None:
    """A score is 0 for random play and 1 for the Zoo. Each seed's is capped at 1, and then they are averaged."""
    print("| Env | Random | Zoo | rlrun, by seed | Score | Stable-Baselines3, by seed | Score |")
    print("|---" * 7 + "|")
    scores: dict[str, list[float]] = {"rlrun": [], "sb3": []}
    for env_id in env_ids:
        (floor,) = returns("random", env_id, out)
        cells = [env_id, f"{floor:,.0f}", f"{ZOO[env_id]:,}"]
        for runner, column in scores.items():
            if found := returns(runner, env_id, out):
                column.append(statistics.fmean(min((value - floor) / (ZOO[env_id] - floor), 1) for value in found))
                cells += ["; ".join(f"{value:,.0f}" for value in found), f"{column[-1]:.2f}"]
            else:
                cells += ["not run", ""]
        print(f"| {' | '.join(cells)} |")
    means = [f"{statistics.fmean(column):.2f}" if len(column) == len(env_ids) else "" for column in scores.values()]
    print(f"| Mean | | | | {means[0]} | | {means[1]} |")


def main() -> None:
    """Measure what is missing, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=list(ZOO), help=f"some of: {', '.join(ZOO)}")
    parser.add_argument("--runners", nargs="*", default=["rlrun", "sb3"], choices=["rlrun", "sb3"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[4, 5, 6])
    parser.add_argument("--out", type=Path, default=Path("outputs/defaults"))
    args = parser.parse_args()
    if unknown := set(args.envs) - set(ZOO):
        parser.error(f"unknown envs {', '.join(unknown)}; choose from {', '.join(ZOO)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for env_id in args.envs:
        measure("random", env_id, 0, args.out)
        for runner in args.runners:
            for seed in args.seeds:
                measure(runner, env_id, seed, args.out)
    print_table(args.envs, args.out)


if __name__ == "__main__":
    main()
