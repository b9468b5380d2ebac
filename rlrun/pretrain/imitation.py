"""Pretraining on a stepped env: clone the logs, then learn from the expert, and say how well each fits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlrun.algos.algorithm import Algorithm
from rlrun.algos.off_policy import OffPolicy
from rlrun.config.schema import Config
from rlrun.guards.diagnostics import Diagnostic
from rlrun.pretrain.cloning import EPISODES_HINT, POOR, Cloner, Fit, adopt_units
from rlrun.pretrain.expert import Lessons
from rlrun.pretrain.logs import Logs, joined
from rlrun.pretrain.sources import read_logs
from rlrun.pretrain.stage import Pretraining

FIRST_ROUND = 250  # env steps; each later round doubles the total, or adds a quarter once the expert is matched
LEAST_EPISODES = 4  # that have ended, before the expert is let go: late states may be unlike early ones
MATCHED = 0.03  # an error, as a share of a constant action's, that needs no further round
STALLED = 0.85  # twice the data has left this share of the error
SETTLED_COUNT = 1e6  # the steps that a clone's statistics stand for, so that training's hardly shift them


class Imitation:
    """One run's pretraining."""

    def __init__(self, config: Config, stage: Pretraining, rng: np.random.Generator) -> None:
        self.config = config
        self.stage = stage
        self.rng = rng
        self.logs: dict[str, Logs] = {}
        self.fits: dict[str, Fit] = {}
        self.figures: dict[str, dict[str, Any]] = {name: {"updates": 0} for name in stage.algorithms}
        self.env_steps = 0

    def run(self, lessons: Callable[[], Lessons]) -> dict[str, Any]:
        """Returns the figures for run.json. `lessons` is called only if there is an expert."""
        settings = self.config.pretrain
        algorithms = self.stage.algorithms
        if settings.data:
            self.logs = read_logs(settings, {name: own.policy.spec for name, own in algorithms.items()}, self.stage.say)
        taught = lessons() if settings.expert else None
        for name, logs in self.logs.items():
            self._clone_logs(name, logs)
        if taught:
            self._ask_expert(taught)
        for name, algorithm in algorithms.items():
            for normalizer in algorithm.policy.normalizers.values() if name in self.fits else ():
                normalizer.moments[0, normalizer.inverse_std.view(-1) > 0] = SETTLED_COUNT
            if name not in self.fits:
                self.stage.say(f"There is nothing to clone for {algorithm.policy.spec.who}, which starts as it is.")
            elif self.fits[name].error > POOR:
                _warn_of_poor_fit(algorithm, self.fits[name])
        figures = {name: self.figures[name] | fit.figures() for name, fit in self.fits.items()}
        whole = next(iter(figures.values()), {}) if len(algorithms) == 1 else {"policies": figures}
        return whole | {"env_steps": self.env_steps}

    def _clone_logs(self, name: str, logs: Logs) -> None:
        episodes = None if logs.starts is None else int(logs.starts.sum())
        self._say(name, f"Cloning {_counted(len(logs), 'logged step', episodes)}.")
        self._observe(name, logs)
        held = self._fit(name, logs)
        held_episodes = int(logs.starts[held].sum()) if logs.starts is not None and episodes != 1 else None
        figures = {"rows": len(logs), "episodes": episodes, "held_out_rows": int(held.sum())}
        self.figures[name] |= figures | {"held_out_episodes": held_episodes}
        where = (
            _counted(int(held.sum()), "held-out step", held_episodes) if held.any() else "the steps that it has seen"
        )
        self._say(name, f"After {self.figures[name]['updates']:,} updates, on {where} it {self.fits[name].words()}.")
        algorithm = self.stage.algorithms[name]
        if isinstance(algorithm, OffPolicy) and logs.rewards is not None:
            if logs.starts is None:
                self._say(name, f"The logs' rewards are not replayed, for lack of episodes. {EPISODES_HINT}")
                return
            # Half, so that training's own steps soon count, and do not push the logs out at once.
            for rollout in logs.rollouts(algorithm.policy.spec, algorithm.replay.buffer_size // 2):
                algorithm.remember(rollout)
            self.figures[name]["replayed_rows"] = len(algorithm.buffer)

    def _observe(self, name: str, logs: Logs, chosen: np.ndarray | None = None) -> None:
        """Give the normalisers these rows. Every rank has them all."""
        policy = self.stage.algorithms[name].policy
        for rows in logs.chunks() if policy.normalizers else ():
            obs = logs.observations(rows, policy.spec)
            policy.observe(
                obs if chosen is None else {leaf: obs[leaf][chosen[rows]] for leaf in obs}, lambda sums: sums
            )

    def _fit(self, name: str, logs: Logs) -> np.ndarray:
        algorithm = self.stage.algorithms[name]
        if name not in self.fits and not self.config.init_from:  # whose weights are in units of their own
            adopt_units(algorithm.policy, logs)
        cloner = Cloner(algorithm, logs, self.config)
        self.fits[name], held = cloner.fit(self.rng, self.stage)
        self.figures[name]["updates"] += cloner.updates
        return held

    def _ask_expert(self, lessons: Lessons) -> None:
        """Each round first tests the policy on states that it has not been trained on, and then trains it on them."""
        algorithms = self.stage.algorithms
        ranks = next(iter(algorithms.values())).setup.ranks
        copies = lessons.envs.num_envs * ranks.size
        most = self.config.pretrain.expert_steps
        tests: dict[str, Fit] = {}
        episodes = 0
        self.stage.say(f"Asking the expert, for at most {most:,} env steps.")
        while True:
            expert_acts = not (self.env_steps or self.logs)
            is_matched = _is_enough(tests, {})  # so it only waits for episodes to end
            steps = max(self.env_steps // (4 if is_matched else 1), FIRST_ROUND)
            if most - self.env_steps < 1.25 * steps:  # a further round would be too short to measure the fit on
                steps = most - self.env_steps
            collected = lessons.play(max(steps // copies, 1), expert_acts)
            played, ended = ranks.all_reduce_sum(np.array([collected.steps, len(collected.returns)])).tolist()
            self.env_steps += played
            episodes += ended
            earlier = dict(tests)
            for name, algorithm in algorithms.items():
                if isinstance(algorithm, OffPolicy):
                    algorithm.remember(collected.rollouts[name])
                if not (parts := list(filter(None, ranks.gather(lessons.logs(name))))):
                    continue
                asked = joined([logs for logs, _ in parts])
                is_new = np.concatenate([new for _, new in parts])
                if not expert_acts and is_new.any():
                    tests[name] = Cloner(algorithm, asked, self.config).measure(is_new)
                self._observe(name, asked, is_new)
                self._fit(name, joined([self.logs[name], asked]) if name in self.logs else asked)
                self.figures[name]["expert_rows"] = len(asked)
            if most - self.env_steps < copies or (episodes >= LEAST_EPISODES and _is_enough(tests, earlier)):
                break
        self.fits |= tests
        for name, fit in self.fits.items():
            where = (
                f"the last {fit.rows:,} states that it reached itself" if name in tests else "the expert's own steps"
            )
            self._say(name, f"After {self.env_steps:,} env steps, on {where} it {fit.words()}.")

    def _say(self, name: str, text: str) -> None:
        self.stage.say(f"{name}: {text}" if len(self.stage.algorithms) > 1 else text)


def _is_enough(tests: Mapping[str, Fit], earlier: Mapping[str, Fit]) -> bool:
    """Whether each policy matches its expert, or matches it fairly and has stopped gaining."""
    return bool(tests) and all(
        fit.error <= MATCHED or (name in earlier and STALLED * earlier[name].error < fit.error < 0.2)
        for name, fit in tests.items()
    )


def _counted(rows: int, noun: str, episodes: int | None) -> str:
    return f"{rows:,} {noun}{'s' * (rows != 1)}" + (
        f" of {episodes:,} episode{'s' * (episodes != 1)}" if episodes else ""
    )


def _warn_of_poor_fit(algorithm: Algorithm, fit: Fit) -> None:
    message = f"the clone is little better than a constant action: it {fit.words()}."
    hint = (
        "Check that each action is logged beside the observation that led to it. If the controller remembers earlier "
        "steps, add model.memory=gru; for images, use model=cnn; narrow the bounds of actions that use little of "
        "them, or make those infinite; or give it more steps to learn from."
    )
    algorithm.setup.warn(Diagnostic("clone_fits_poorly", message, hint, "model", "pretrain", algorithm.policy.spec.who))
