"""Every algorithm on its defaults, on the simulators in engineers' units.

    python benchmarks/natural_units.py [--algos ppo a2c reinforce sac dqn] [--seeds 3] [NAME ...]

A score is 0 for random play and 1 for the simulator's rule, which plays the same 100 episodes as the policy.
"""

import argparse
import contextlib
import functools
import inspect
import io
import tempfile

from gymnasium import spaces
from hard_simulators import HARD_SIMULATORS
from simulators import SIMULATORS, mean_return, random_return

import rlrun

CASES = SIMULATORS | HARD_SIMULATORS
STEPS = {"ppo": 200_000, "a2c": 200_000, "reinforce": 200_000, "sac": 20_000, "dqn": 60_000}
NEEDS = {"sac": spaces.Box, "dqn": spaces.Discrete}
EPISODES = 100


@functools.cache
def gain(name):
    """That of the rule over random play."""
    env, rule, _ = CASES[name]
    return mean_return(env(), rule, EPISODES) - random_return(env(), EPISODES)


def score(name, algo, seed):
    """That of one run, with its warnings."""
    file = inspect.getfile(CASES[name].env)
    settings = [f"env.id={file}:{name}", f"algo={algo}", f"total_steps={STEPS[algo]}", f"seed={seed}", "logger=none"]
    settings += [f"eval.baseline={file}:{name.lower()}_rule", "eval.episodes=0", f"eval.final_episodes={EPISODES}"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        record = rlrun.train([*settings, f"hydra.run.dir={folder}/run"]).record
    warnings = "".join(f" ({warning['code']})" for warning in record["warnings"])
    return f"{1 + record['eval']['baseline']['difference'] / gain(name):.2f}{warnings}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--algos", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[3])
    arguments = parser.parse_args()
    print(f"| Simulator | {' | '.join(arguments.algos)} |\n{'|---' * (1 + len(arguments.algos))}|")
    for name in arguments.names:
        cells = [name]
        for algo in arguments.algos:
            applies = isinstance(CASES[name].env.action_space, NEEDS.get(algo, spaces.Space))
            cells.append("; ".join(score(name, algo, seed) for seed in arguments.seeds) if applies else "")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
