"""Batched tensor problems, such as TSP and CVRP."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from rlrun.algos.estimators import Estimator, StartsMean
from rlrun.algos.greedy_baseline import Challenge, GreedyRollout
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.decoding import best_solutions
from rlrun.collect.problem_calls import calling, problem_spec
from rlrun.collect.problem_collector import ProblemCollector
from rlrun.collect.rollout import Rollout
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.config.sections.problem import ProblemEnv
from rlrun.config.user_code import check_arguments, load_object
from rlrun.envs.problem import Problem
from rlrun.envs.spec import SOLE_POLICY, PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.records import Warn
from rlrun.models.policy import Policy
from rlrun.seeding import derive_seed, generator
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

DRAWN_INSTANCES = 6


class ProblemTask(Task):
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
        with calling("__init__"):
            self.problem = factory(self.env.num_nodes, **self.env.kwargs)

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        return {SOLE_POLICY: problem_spec(self.problem)}

    def collector(self, actors: Actors) -> Collector:
        rng = generator(self.config.seed, "train", self.ranks.rank)
        return ProblemCollector(self.problem, actors[SOLE_POLICY].policy, self.env.num_envs, self.env.num_starts, rng)

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        rng = generator(self.config.seed, "check")
        return ProblemCollector(self.problem, actors[SOLE_POLICY].policy, 3, 2, rng).collect().rollouts

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        if algo.baseline == "starts_mean":
            return StartsMean(algo.gamma)
        if algo.baseline == "greedy_rollout":
            challenge = Challenge(algo.baseline_every, algo.baseline_instances)
            rng = generator(self.config.seed, "baseline", self.ranks.rank)
            return GreedyRollout(algo.gamma, algo.baseline_decay, self.ranks, policy, self.problem, challenge, rng)
        return super().estimator(algo, policy)

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        method = self.problem.test_set if request.final else self.problem.validation_set
        with calling(method.__name__):
            instances = method(request.episodes)
        mode, seed = request.decode or self.env.decode, derive_seed(self.config.seed, "decode")
        returns, _ = best_solutions(actors[SOLE_POLICY].policy, self.problem, instances, mode, seed)
        return Evaluation(returns.tolist(), {"decode": mode, **self.problem.figures(returns)})

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        name, mean = ("length", result["mean_length"]) if "mean_length" in result else ("return", result["mean_return"])
        return [f"mean {name} {mean:.4f} over {result['episodes']:,} test instances, decoded {result['decode']}"]

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        instances, path = self.problem.test_set(DRAWN_INSTANCES), folder / "tours.png"
        returns, solutions = best_solutions(actors[SOLE_POLICY].policy, self.problem, instances, self.env.decode, 0)
        self.problem.draw(path, instances, solutions, returns)
        return [path] if path.exists() else []
