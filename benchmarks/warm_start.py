"""Training from a mediocre controller, against training from scratch, on default settings.

    python benchmarks/warm_start.py [--starts expert logs] [--seeds 1] [--algos ppo off] [NAME ...] [KEY=VALUE ...]

`off` is SAC, or DQN where actions are choices. Each check plays the same episodes as the controller, which it beats
once the paired 95% interval lies above 0. The steps of `pretrain.expert` are counted, and those of logs are not.
"""

import argparse
import contextlib
import inspect
import io
import itertools
import tempfile

import lightning
import numpy as np
from gymnasium import spaces
from natural_units import CASES
from scipy import stats

import rlrun
from rlrun.collect.random_play import RandomActor
from rlrun.training.controllers import load_controller

NAMES = ("Battery", "Inventory", "Room", "Motor", "Reactor", "Link", "Hoist")
STEPS = {"ppo": 30_000, "sac": 4_000, "dqn": 60_000}
EPISODES = 20
LOGGED_EPISODES = 30
GROWTH = 1.4  # of the steps, from one check to the next


class Checks(lightning.Callback):
    """Notes the share of the controller's gain over random play that the policy has, and when it first beats it."""

    transient = ("found",)

    def __init__(self, controller, stop):
        self.controller = controller
        self.stop = stop
        self.found = {"shares": {}, "beaten_at": None}

    def on_train_start(self, trainer, module):
        task = module.task
        at_random = {name: RandomActor(actor, np.random.default_rng(0)) for name, actor in module.actors.items()}
        self.chance = np.mean(self.returns(module, at_random))
        self.theirs = self.returns(module, load_controller(self.controller, "eval.baseline", task.specs, task.warn))
        self.check(trainer, module)

    def on_train_batch_end(self, trainer, module, *_):
        last = max(self.found["shares"])
        if module.steps >= min(max(GROWTH * last, last + 200), module.progress.total_steps):
            self.check(trainer, module)

    def returns(self, module, actors):
        """On episodes that are the same at every check, and are not those of the final evaluation."""
        return np.array(module.task.evaluate(actors, rlrun.EvalRequest(False, EPISODES, step=1)).returns)

    def check(self, trainer, module):
        ours = self.returns(module, module.actors)
        self.found["shares"][module.steps] = (ours.mean() - self.chance) / (self.theirs.mean() - self.chance)
        if self.found["beaten_at"] is None and stats.ttest_rel(ours, self.theirs, alternative="greater").pvalue < 0.025:
            self.found["beaten_at"] = module.steps
            trainer.should_stop = self.stop


def write_logs(name, path):
    """The mediocre controller's episodes as an .npz."""
    case = CASES[name]
    env = case.env()
    rows = []
    for seed in range(LOGGED_EPISODES):
        obs, _ = env.reset(seed=seed)
        for step in itertools.count():
            row = {f"obs.{key}": value for key, value in obs.items()} if isinstance(obs, dict) else {"obs": obs}
            row["actions"] = case.mediocre(obs)
            obs, reward, terminated, truncated, _ = env.step(row["actions"])
            rows.append(row | {"rewards": reward, "episode_starts": not step, "terminated": terminated})
            if terminated or truncated:
                break
    np.savez(path, **{key: np.array([row[key] for row in rows]) for key in rows[0]})


def train(name, algo, seed, start, overrides=()):
    """What its checks found, and the run's record. `start` is expert, logs or scratch, which stops once it wins."""
    file = inspect.getfile(CASES[name].env)
    controller = f"{file}:{name.lower()}_mediocre"
    checks = Checks(controller, stop=start == "scratch")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        settings = ["env=gym", f"env.id={file}:{name}", f"algo={algo}", f"seed={seed}", f"total_steps={STEPS[algo]}"]
        settings += ["logger=none", "eval.episodes=0", f"hydra.run.dir={folder}/run"]
        if start == "logs":
            write_logs(name, f"{folder}/logs.npz")
        if start != "scratch":
            settings += [f"pretrain.expert={controller}" if start == "expert" else f"pretrain.data={folder}/logs.npz"]
            settings += [f"eval.baseline={controller}"]
        run = rlrun.train([*settings, *overrides], callbacks=[checks])
    return checks.found, run.record


def row(name, algo, seed, start, scratch, overrides):
    """One line of the table. `scratch` is when training from scratch beat the controller, if it did."""
    found, record = train(name, algo, seed, start, overrides)
    taught = record["pretrain"]["env_steps"]
    warm = None if found["beaten_at"] is None else taught + found["beaten_at"]
    shares = list(found["shares"].values())
    cells = [name, algo.upper(), seed, start]
    cells += [f"{min(shares):.2f}", f"{shares[-1]:.2f}", record["eval"]["baseline"]["verdict"]]
    cells += [f"{warm:,} ({taught:,})" if warm is not None else "never"]
    cells += [f"{scratch:,}" if scratch else f"over {record['steps']:,}"]
    cells += ["" if warm is None else f"{'' if scratch else 'under '}{warm / (scratch or record['steps']):.2f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="NAME or KEY=VALUE")
    parser.add_argument("--starts", nargs="+", choices=("expert", "logs"), default=["expert", "logs"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--algos", nargs="+", choices=("ppo", "off"), default=["ppo", "off"])
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    names = [word for word in arguments.words if "=" not in word] or NAMES
    header = ["Simulator", "Algorithm", "Seed", "Start", "Lowest share", "Last share", "Verdict"]
    header += ["Steps to beat it (the expert's)", "From scratch", "Ratio"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name, algo, seed in itertools.product(names, arguments.algos, arguments.seeds):
        off_policy = "dqn" if isinstance(CASES[name].env.action_space, spaces.Discrete) else "sac"
        run = (name, off_policy if algo == "off" else algo, seed)
        scratch = train(*run, "scratch", overrides)[0]["beaten_at"]
        for start in arguments.starts:
            print(row(*run, start, scratch, overrides), flush=True)


if __name__ == "__main__":
    main()
