"""Batched tensor problems, such as TSP and CVRP."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.algos.estimators import Estimator, StartsMean
from rlrun.algos.greedy_baseline import Challenge, GreedyRollout
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.decoding import best_returns, best_solutions
from rlrun.collect.instances import DIGEST_BYTES, Generated, InstanceSource, OwnInstances
from rlrun.collect.problem_calls import calling, problem_spec
from rlrun.collect.problem_collector import ProblemCollector
from rlrun.collect.random_play import UniformPolicy
from rlrun.collect.rollout import Rollout
from rlrun.config.parts import instantiated
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.config.sections.problem import ProblemEnv
from rlrun.config.user_code import check_arguments, load_object
from rlrun.diagnosis.matches import Round, Side
from rlrun.envs.group import Episode
from rlrun.envs.instances import extent
from rlrun.envs.problem import Problem
from rlrun.envs.spaces.spec import SOLE_POLICY, PolicySpec
from rlrun.errors import UsageError, to_stderr
from rlrun.guards.diagnostics import Warn
from rlrun.models.policy import Policy
from rlrun.runs.folder import RunFolder
from rlrun.seeding import derive_seed, generator
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

DRAWN_INSTANCES = 6
VERDICT_INSTANCES = 32


class ProblemTask(Task):
    """Builds the problem once for each size, and takes instances from it or from the user's files."""

    default_episodes = (256, 1_000)

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        assert isinstance(config.env, ProblemEnv)
        self.env = config.env
        factory = load_object(self.env.id, "env.id")
        if not (isinstance(factory, type) and issubclass(factory, Problem)):
            raise UsageError(
                f"env.id={self.env.id} is no rlrun.envs.problem.Problem. For a Gymnasium env, use env=gym."
            )
        check_arguments(factory, 1, self.env.kwargs, "env")

        @cache
        def problem_of(num_nodes: int) -> Problem:
            with calling("__init__"):
                problem = factory(num_nodes, **instantiated(self.env.kwargs, "env.kwargs"))
            if self.env.ignore:
                problem.ignored_columns = tuple(map(str, self.env.ignore))
            return problem

        self._seen: set[bytes] = set()  # digests of the instances that stored weights were trained or chosen on
        self._trained_with: Mapping[str, Any] | None = None  # the env's keys, of a stored run that is being evaluated
        self.problem_of = problem_of
        self.problem = problem_of(self.env.sizes[-1])

    @cached_property
    def source(self) -> InstanceSource:
        """Where its instances come from."""
        if not self.env.instances:
            return Generated(self.problem_of, self.env.sizes)
        source = OwnInstances(self.problem_of, self.env.sizes[-1], Path(self.env.instances), self.env.held_out)
        if self.ranks.rank == 0:
            to_stderr(source.describe())
        return source

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """One policy, with the spaces of an example instance."""
        problem, instance, _ = self.source.example()
        return {SOLE_POLICY: problem_spec(problem, instance)}

    def collector(self, actors: Actors) -> Collector:
        """Solves env.num_envs instances in each iteration."""
        rng = self.generator("train")
        env = self.env
        policy = actors[SOLE_POLICY].policy
        return ProblemCollector(self.source, policy, env.num_envs, env.num_starts, rng, env.forced_starts)

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        """Two solutions each of three instances."""
        rng = generator(self.config.seed, "check")
        return ProblemCollector(self.source, actors[SOLE_POLICY].policy, 3, 2, rng).collect().rollouts

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        """Also the baselines that compare solutions of one instance."""
        if algo.baseline == "starts_mean":
            return StartsMean(algo.discount)
        if algo.baseline == "greedy_rollout":
            challenge = Challenge(algo.baseline_every, algo.baseline_instances)
            rng = self.generator("baseline")
            return GreedyRollout(algo.discount, algo.baseline_decay, self.ranks, policy, self.source, challenge, rng)
        return super().estimator(algo, policy)

    def trained_in(self, folder: RunFolder) -> None:
        """Note which files the run was trained on."""
        self._trained_with = folder.read_config()["env"]

    def seen_data(self) -> Any:
        """The digests of the user's instances that trained or chose the weights."""
        used = self.source.used() if isinstance(self.source, OwnInstances) else set()
        return {"instances": np.frombuffer(b"".join(sorted(used | self._seen)), np.uint8).reshape(-1, DIGEST_BYTES)}

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:
        """Files may have been added, moved or split anew since, so the test set goes by the instances' digests."""
        seen = checkpoint.get("seen_data")  # which another kind of task may have written
        digests = seen.get("instances") if isinstance(seen, Mapping) else None
        self._seen = set() if digests is None else {row.tobytes() for row in np.asarray(digests)}
        if not isinstance(self.source, OwnInstances):
            return
        then = self._trained_with
        if then is None:  # training goes on, on all that is not held out
            if self._seen:
                self.source.exclude(self._seen, everything_else=False)
        elif digests is None:
            self.source.after_training_on(then.get("instances"), then.get("held_out", self.env.held_out))
        else:
            self.source.exclude(self._seen, everything_else=True)

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """The best return that decoding finds for each instance of a fixed set."""
        groups = self.source.fixed(request.episodes, request.final)
        mode = request.decode or self.env.decode
        seed = derive_seed(self.config.seed, "decode")
        returns = best_returns(actors[SOLE_POLICY].policy, groups, mode, seed)
        returns, figures = self.source.judged(returns, request.final, range(len(returns)))
        if len(groups) > 1 and request.final:
            # As env.num_nodes counts them, without a depot, unless one problem made them all.
            shared = groups[0].problem is groups[1].problem
            sizes = [extent(group.instances)[1] if shared else group.problem.num_nodes for group in groups]
            by_size = {size: float(returns[group.places].mean()) for size, group in zip(sizes, groups, strict=True)}
            figures["return_by_size"] = {str(size): by_size[size] for size in sorted(by_size)}
        with calling("figures"):
            return Evaluation(returns.tolist(), {"decode": mode, **figures, **self.problem.figures(returns)})

    def twin(self) -> contextlib.AbstractContextManager[Task]:
        """Itself, since its instances are fixed."""
        return contextlib.nullcontext(self)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """One line says it all."""
        return [self.headline(result)]

    def headline(self, result: Mapping[str, Any]) -> str:
        """The mean length or return, and how it was decoded."""
        name, mean = ("length", result["mean_length"]) if "mean_length" in result else ("return", result["mean_return"])
        which = {"held out": "held-out instances", "all": "instances"}.get(
            result.get("instances", ""), "test instances"
        )
        return f"mean {name} {mean:.4f} over {result['episodes']:,} {which}, decoded {result['decode']}"

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """One sampled solution each for instances like training's."""
        policy = UniformPolicy(self.specs[SOLE_POLICY]) if side.everyone else actors[SOLE_POLICY].policy
        rng = generator(self.config.seed, "verdict", match.number)
        solved = ProblemCollector(self.source, policy, VERDICT_INSTANCES, 1, rng).collect()
        return [Episode(0, total, length, {}) for total, length in zip(solved.returns, solved.lengths, strict=True)]

    def random_summary(self, result: Mapping[str, Any]) -> str:
        """The same figure for uniformly random solutions."""
        name, sign = ("length", -1) if "mean_length" in self.problem.figures(np.zeros(1)) else ("return", 1)
        return f"mean {name} {sign * result['mean_return']:.4f} over {result['episodes']:,} instances like training's"

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        """Draw a few test instances with their solutions, if the problem can."""
        problem, instances, places = self.source.fixed(DRAWN_INSTANCES, True)[0]
        path = folder / "tours.png"
        returns, solutions = best_solutions(actors[SOLE_POLICY].policy, problem, instances, self.env.decode, 0)
        problem.draw(path, instances, solutions, self.source.judged(returns, True, places)[0])
        return [path] if path.exists() else []
