"""Users' envs with several agents, as PettingZoo and RLlib write them. Zero-sum games get self-play."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rlrun.collect.collector import Collector
from rlrun.collect.opponents import OpponentPool, PoolOpponents
from rlrun.collect.step_collector import StepCollector
from rlrun.config.sections.pettingzoo import SELF_PLAY_KEYS, PettingZooEnv
from rlrun.diagnosis.matches import RANDOM, Round, Side
from rlrun.envs.group import Episode
from rlrun.envs.multiagent.factory import PettingZooFactory, RllibFactory
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, to_stderr
from rlrun.runs import checkpoints
from rlrun.runs.eval_metric import RETURN
from rlrun.runs.folder import RunFolder
from rlrun.seeding import generator, own_globals
from rlrun.training.tasks.agents import AgentsTask
from rlrun.training.tasks.gym import GymTask
from rlrun.training.tasks.self_play import (
    DEFAULT_GAMES,
    GAME_STEPS,
    SCORE,
    SelfPlay,
    against_random_play,
    by_seat,
    figures,
    outcome_lines,
)
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation
from rlrun.training.tasks.zero_sum import fitting_entropy, is_team_game, is_zero_sum_game, opposed_game_length


class _Game(NamedTuple):
    self_play: bool
    # Default episodes against random play, during training and at the end. None if the agents are not opponents.
    episodes: tuple[int, int] | None
    team: bool = False  # they take turns, and are paid alike


class PettingZooTask(AgentsTask, GymTask):
    """The Task of `env=pettingzoo`. Random play tells it whether the agents are opponents."""

    factory = PettingZooFactory

    @property
    def settings(self) -> PettingZooEnv:
        """Its section of the config."""
        assert isinstance(self.config.env, PettingZooEnv)
        return self.config.env

    @cached_property
    def _game(self) -> _Game:
        wanted = self.settings.self_play
        if wanted and sum(spec.slots for spec in self.specs.values()) < 2:
            raise UsageError("env.self_play=true needs at least two agents, and this env has one. Leave it out.")
        with own_globals(0), self.scratch_group() as envs:
            if wanted:
                return _Game(True, DEFAULT_GAMES, is_team_game(envs))
            if wanted is None and is_zero_sum_game(envs):
                return _Game(True, DEFAULT_GAMES)
            length = opposed_game_length(envs)
            if length is None:
                return _Game(False, None, wanted is None and is_team_game(envs))
        fitting = np.clip(np.divide(GAME_STEPS, length), self.default_episodes, DEFAULT_GAMES)
        return _Game(False, (int(fitting[0]), int(fitting[1])))

    @cached_property
    def matches(self) -> SelfPlay:
        """Plays the evaluations of a game. Outside self-play its pool stays empty."""
        return SelfPlay(self.config, OpponentPool(self.settings.pool_size))

    @property
    def self_play(self) -> SelfPlay | None:
        """What training needs, if it plays against past checkpoints."""
        return self.matches if self._game.self_play else None

    @property
    def eval_metric(self) -> str:
        """In self-play, the score stands in for the return."""
        return SCORE if self.config.eval.metric == RETURN and self.self_play else self.config.eval.metric

    def extra_entropy(self, spec: PolicySpec) -> float:
        """The bonus of self-play, for discrete actions."""
        # A Gaussian's entropy has no bound, so a bonus of this size would only widen it.
        return self._game_entropy if self.self_play and spec.actions.dtype is np.int64 else 0.0

    @cached_property
    def _game_entropy(self) -> float:
        if self.settings.self_play_entropy is not None:
            return self.settings.self_play_entropy
        with own_globals(0), self.scratch_group() as envs:
            return fitting_entropy(envs)

    def collector(self, actors: Actors) -> Collector:
        """In self-play, past checkpoints play some of the seats."""
        collector = super().collector(actors)
        settings = self.settings
        if self.self_play:
            assert isinstance(collector, StepCollector) and isinstance(collector.envs, MultiAgentGroup)
            policies = {name: actor.policy for name, actor in actors.items()}
            frozen = self.self_play.frozen(actors)
            opponents = PoolOpponents(collector.envs, policies, frozen, self.self_play.pool, settings.pool_share)
            collector.opponents = opponents
            collector.envs.scored_agent = opponents.own_agent
        if self._game.episodes:
            self.return_names = ("return against random play", "return in training, against opponents that learn too")
        if self._game.team and self.ranks.rank == 0:
            to_stderr(
                "The agents take turns and always get the same return, so they train as a team. "
                "If they are opponents, pay each its own result, such as 1 to the winner and -1 to the loser."
            )
        if settings.self_play is None and self.ranks.rank == 0:
            self._say_what_was_found()
        return collector

    def _say_what_was_found(self) -> None:
        changed = [name for name in SELF_PLAY_KEYS if getattr(self.settings, name) != getattr(PettingZooEnv, name)]
        if self.self_play:
            has_bonus = hasattr(self.config.algo, "entropy_coef")
            bonus = f", with env.self_play_entropy={self._game_entropy:.2g}" if has_bonus else ""
            to_stderr(
                f"This is a zero-sum game of turns, so it trains by self-play{bonus}. env.self_play=false ends that."
            )
            return
        if self._game.episodes:
            to_stderr(
                "What one agent wins the others lose, so each is evaluated against random play. "
                "env.self_play=true also trains them against past checkpoints."
            )
        if changed:
            to_stderr(
                f"env.{changed[0]} has no effect, since random play showed no zero-sum game of turns. "
                "Set env.self_play=true to play it as one."
            )

    def eval_request(self, final: bool, step: int = 0) -> EvalRequest:
        """A game gets more episodes by default, since one result says little."""
        request = super().eval_request(final, step)
        wanted = self.config.eval.final_episodes if final else self.config.eval.episodes
        if wanted is None and self._game.episodes:
            return dataclasses.replace(request, episodes=self._game.episodes[final])
        return request

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Opponents play against random play, and in self-play against past checkpoints too."""
        if not self._game.episodes:
            return super().evaluate(actors, request)

        def play(players: Actors, count: int, stream: str) -> list[Episode]:
            return self.evaluator.play(players, request, count, f", {stream}")

        games = {"random": self.matches.against_random(actors, request.episodes, play, request.step)}
        if self.self_play and (self.self_play.pool.members or not request.final):
            games["earlier"] = self.self_play.against_earlier(actors, -(-request.episodes // 2), play, request.step)
        evaluation = self.evaluator.result(games["random"].episodes, request)
        return Evaluation(evaluation.returns, evaluation.figures | figures(games))

    @contextlib.contextmanager
    def twin(self) -> Iterator[Self]:
        """In a game, a baseline meets the policy's random opponents, and no past checkpoints."""
        game = self._game._replace(self_play=False)
        with super().twin() as twin:
            twin._game = game
            yield twin

    def headline(self, result: Mapping[str, Any]) -> str:
        """With a game's wins, draws and losses."""
        return "; ".join([super().headline(result), *outcome_lines(result)])

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """In a game, each agent is tried against random play: against a strong opponent, even perfect play may lose."""
        if not self._game.episodes:
            return super().play_round(actors, side, match)
        agents = [agent for spec in self.specs.values() for agent in spec.agents]
        # A game's result says little, so a round is as long as a seat's part of the final evaluation.
        count = match.episodes or -(-self.eval_request(final=True).episodes // len(agents))

        def play(players: Actors, side: Side) -> list[Episode]:
            episodes: list[Episode] = []
            while len(episodes) < count:
                part = dataclasses.replace(match, number=match.number * count + len(episodes))
                episodes += AgentsTask.play_round(self, players, side, part)
            return episodes

        if side.everyone or side.agent:
            if match.number not in self._random_rounds:
                self._random_rounds[match.number] = by_seat(dict.fromkeys(agents, play(actors, RANDOM)))
            return self._random_rounds[match.number]
        rng = generator(self.config.seed, "verdict", match.number)
        return by_seat({agent: play(against_random_play(actors, agent, rng), side) for agent in agents})

    @cached_property
    def _random_rounds(self) -> dict[int, list[Episode]]:
        return {}

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """With a game's wins, draws and losses first."""
        first, *rest = super().summary(result)
        lines = outcome_lines(result)
        return [*lines, first + " against random play" * bool(lines), *rest]

    def state_dict(self) -> dict[str, Any]:
        """With the pool of past checkpoints."""
        return super().state_dict() | ({"pool": self.self_play.pool.state_dict()} if self.self_play else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the evaluation's envs and the pool."""
        super().load_state_dict(state)
        self._load_pool(state)

    def trained_in(self, folder: RunFolder) -> None:
        """Load the run's last pool, to play against."""
        super().trained_in(folder)
        if self.self_play and (folder.checkpoints / "last.ckpt").exists():
            last = checkpoints.load_newest(folder, to_stderr)
            self._load_pool(last["ranks"][0].get("evaluate", {}).get("task", {}))

    def _load_pool(self, state: Mapping[str, Any]) -> None:
        if self.self_play and "pool" in state:
            self.self_play.pool.load_state_dict(state["pool"])


class RllibTask(PettingZooTask):
    """The Task of `env=rllib`."""

    factory = RllibFactory
