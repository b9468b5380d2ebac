"""The episodes that a stepped env plays outside training: validations, the test, the verdict's rounds and a video."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rlrun.collect.episodes import EpisodeLimit, collect_episodes, play_episodes
from rlrun.collect.random_play import RandomActor
from rlrun.collect.step_collector import StepCollector
from rlrun.config.user_code import describe
from rlrun.diagnosis.matches import Round, Side
from rlrun.diagnosis.overlap import Start, walks_in_order
from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.info import by_key
from rlrun.errors import UsageError, install_hint
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.seeding import generator
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation

if TYPE_CHECKING:
    from rlrun.training.tasks.stepwise import StepTask

# A time limit up to this is the length of an evaluation's episodes. A longer one may stand for "never".
LONGEST_TIME_LIMIT = 200_000
# Without such a limit, an episode that does not end counts this many steps. An evaluation first waits for the end of
# one: for as long as a copy trains, within these bounds, and briefly once an episode has not ended.
ENDLESS_STEPS = 5_000
LEAST_PATIENCE = 200_000
MOST_PATIENCE = 1_000_000
SHORT_PATIENCE = 20_000
# By default, a validation of long episodes plays only as many as fit into this share of the steps between two.
LONG_EPISODE = 1_000
VALIDATION_SHARE = 0.25
LEAST_VALIDATED = 2
LONG_ROUND = 3  # such episodes in a round of the verdict
MAX_FRAMES = 1_000


class Evaluator:
    """Plays on a StepTask's env copies, and learns how long their episodes are."""

    def __init__(self, task: "StepTask") -> None:
        self.task = task
        self._limits: dict[str, EpisodeLimit] = {}  # by purpose, as its latest evaluation left it
        self._length: float | None = 0.0  # of the last validation's episodes; None plays them all

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Play the episodes. A test is marked if it replays training's or validation's."""
        task = self.task
        if not task.may_read_data:
            return self.result(self.play(actors, request, request.episodes), request)
        episodes, starts = self._play_noting_starts(actors, request)
        if not request.final:
            task.seen.observations.add_validation(starts)
            return self.result(episodes, request)
        in_order = walks_in_order(starts, len(self._envs(request).copies))
        if in_order:  # the copies have repeated each other's episodes, and one alone gets to as many different ones
            task.close_group("test")
            task.group("test", 1)
            episodes, starts = self._play_noting_starts(actors, request)
        evaluation = self.result(episodes, request)
        task.seen.flush()
        figures = evaluation.figures | task.seen.observations.overlap(starts, episodes, in_order)
        if "training_episodes" in figures:
            message = f"{_replayed(figures['training_episodes'], len(episodes))}."
            task.warn(Diagnostic("eval_on_training_episodes", message, task.held_out_hint, "env", "eval.env.kwargs"))
        return Evaluation(evaluation.returns, figures)

    def _envs(self, request: EvalRequest) -> EnvGroup:
        return self.task.group(request.purpose, min(request.episodes, self.task.config.env.num_envs))

    def _play_noting_starts(self, actors: Actors, request: EvalRequest) -> tuple[list[Episode], list[Start]]:
        starts: dict[int, Start] = {}

        def note(place: int, index: int) -> None:
            starts[place] = Start.of(self._envs(request), index)

        episodes = self.play(actors, request, self._affordable(request), on_start=note)
        if request.step and self._length is not None:
            self._length = float(np.mean([0 if episode.cut else episode.length for episode in episodes]))
        return episodes, [starts[place] for place in sorted(starts)]

    def _affordable(self, request: EvalRequest) -> int:
        """How many of the requested episodes are played."""
        config = self.task.config
        length = self._length or 0.0
        if request.final or config.eval.episodes is not None or length < LONG_EPISODE:
            return request.episodes
        between = config.eval.every or config.total_steps / 10
        return int(np.clip(VALIDATION_SHARE * between / length, LEAST_VALIDATED, request.episodes))

    def play(
        self,
        actors: Actors,
        request: EvalRequest,
        count: int,
        part: str = "",
        on_start: Callable[[int, int], None] | None = None,
    ) -> list[Episode]:
        """`count` episodes of an evaluation. Each `part` of it has random streams of its own."""
        purpose = request.purpose
        envs = self._envs(request)
        stream = (f"{purpose} at {request.step}" if request.step else purpose) + part
        envs.seeds = self.task.seeds(stream, len(envs.copies))
        limit = self._limit(envs)
        if limit.patience and (known := self._limits.get(purpose)):
            limit.patience = known.patience or (0 if request.final else SHORT_PATIENCE)
            limit.longest = known.longest
        self._limits[purpose] = limit
        noise = self._noise(stream)
        try:
            # Whole rollouts would draw their noise in another order than `rlrun eval` does.
            if noise is None and (collector := self._fast_collector(envs, actors, limit, None)):
                return collect_episodes(collector, count)
            return play_episodes(envs, actors, count, limit, noise, on_start=on_start)
        except Fault as fault:
            fault.evidence["purpose"] = purpose  # so that its replay builds the same kind of env
            raise

    def result(self, episodes: list[Episode], request: EvalRequest) -> Evaluation:
        """The figures of the episodes that an evaluation has played."""
        figures: dict[str, Any] = {"mean_episode_length": float(np.mean([episode.length for episode in episodes]))}
        for agent, returns in by_key(episode.by_agent for episode in episodes).items():
            figures[f"return/{agent}"] = float(np.mean(returns))
        log = self._envs(request).log
        if infos := log.mean_info(episodes):
            figures["info"] = infos
        if self.task.infos.flags:
            figures["info_flags"] = self.task.infos.flags
        if log.scoring.note:
            figures["score_note"] = log.scoring.note
        if request.final:
            self.task.infos.warn_of_unseen()
        if repeated := sum(episode.repeated for episode in episodes):
            figures["repeated_episodes"] = repeated
        if cut := [episode for episode in episodes if episode.cut]:
            figures["cut_episodes"] = len(cut)
            # As in a balancing task: they earn for as long as they are left to play.
            earning = all(episode.length >= ENDLESS_STEPS and episode.total > 0 for episode in cut)
            if earning and not self.task.config.eval.max_episode_steps:
                figures["lower_bound"] = True
        return Evaluation([episode.total for episode in episodes], figures)

    def caveats(self, result: Mapping[str, Any]) -> list[str]:
        """Lines on whatever makes an evaluation's return less than it seems."""
        notes = [result["score_note"]] if "score_note" in result else []
        if result.get("lower_bound"):
            notes.append("The cut episodes did not end, and count only their first steps: the return is a lower bound.")
        elif result.get("cut_episodes"):
            notes += [
                "A cut episode counts only its first steps, so this is not the return of whole episodes.",
                "If they end later, raise eval.max_episode_steps. If they never do, give the env a time limit.",
            ]
        if count := result.get("training_episodes"):
            notes += [f"This is no test: {_replayed(count, result['episodes'])}.", self.task.held_out_hint]
        if count := result.get("validation_episodes"):
            notes.append(f"{count:,} of these episodes also chose best.ckpt, and flatter it: the env repeats its data.")
        return notes

    def play_round(self, actors: Actors, side: Side, match: Round) -> list[Episode]:
        """A round of the verdict. The first is small, so that a slow simulator finishes it."""
        task = self.task
        config = task.config
        # The test may play the original of a compiled env, which is slower than its machine code.
        purpose = "verdict" if task.compiled else "test"
        envs = task.group(purpose, min(task.eval_request(final=True).episodes, config.env.num_envs))
        stream = f"verdict {match.number}"
        envs.seeds = task.seeds(stream, len(envs.copies))
        rng = generator(config.seed, stream, "random")
        if side.everyone or side.agent:
            replaced = [side.agent] if side.agent else None
            actors = {name: RandomActor(actor, rng, replaced) for name, actor in actors.items()}
        noise = generator(config.seed, stream, "actions") if side.sampled else None
        most = LONG_ROUND if (self._length or 0) >= LONG_EPISODE else len(envs.copies)
        count = match.episodes or min(len(envs.copies), most, 2 * 8**match.number)
        final = self._limits.get("test") or self._limit(envs)
        limit = dataclasses.replace(final, patience=min(final.patience, SHORT_PATIENCE))
        if match.max_steps and not envs.time_limit:
            limit = EpisodeLimit(min(limit.allowed, match.max_steps))
        if collector := self._fast_collector(envs, actors, limit, noise):
            return collect_episodes(collector, count)
        return play_episodes(envs, actors, count, limit, noise, match.before_step)

    def film(self, actors: Actors) -> tuple[list[np.ndarray], float]:
        """The frames of the first test episode, and the env's frame rate."""
        envs = self.task.group("video", 1)
        envs.seeds = self.task.seeds("test", 1)
        frames = []
        env = envs.copies[0].env

        def capture() -> None:
            try:
                frame = envs.render()
            except Exception as error:
                hint = f" {install_hint('video')}" if "pygame" in str(error) else ""
                raise UsageError(f"The env's render() failed with {describe(error)}.{hint}") from error
            if not isinstance(frame, np.ndarray):
                raise UsageError("--video needs an env whose render() returns an image under render_mode='rgb_array'.")
            frames.append(frame.copy())

        limit = EpisodeLimit(min(self._limit(envs).steps, MAX_FRAMES))
        play_episodes(envs, actors, 1, limit, self._noise("test"), capture)
        return frames, float(getattr(env, "metadata", {}).get("render_fps") or 30)

    def state_dict(self) -> dict[str, Any]:
        """How long the validations' episodes are, and how long they are waited for."""
        limit = self._limits.get("validation")
        return {"length": self._length} | ({"limit": dataclasses.astuple(limit)} if limit else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self._length = state.get("length")
        if "limit" in state:
            self._limits["validation"] = EpisodeLimit(*state["limit"])

    def _fast_collector(
        self, envs: EnvGroup, actors: Actors, limit: EpisodeLimit, rng: np.random.Generator | None
    ) -> StepCollector | None:
        """Whole rollouts can neither cut an episode nor try a faulty one again."""
        ends_in_time = 0 < (envs.time_limit or 0) <= limit.steps
        if self.task.compiled and ends_in_time and not envs.faults.max_resets:
            return self.task.compiled.for_evaluation(envs, actors, rng)
        return None

    def _limit(self, envs: EnvGroup) -> EpisodeLimit:
        config = self.task.config
        declared = envs.time_limit or 0
        if config.eval.max_episode_steps or 0 < declared <= LONGEST_TIME_LIMIT:
            return EpisodeLimit(config.eval.max_episode_steps or declared)
        trained = min(config.total_steps // config.env.num_envs, MOST_PATIENCE)
        patience = max(LEAST_PATIENCE, trained, declared if declared <= MOST_PATIENCE else 0)
        # A cut would lose all of a delayed reward, so such episodes may be as long as in training.
        steps = max(ENDLESS_STEPS, config.algo.max_episode_steps if envs.delayed_rewards else 0)
        return EpisodeLimit(steps, patience)

    def _noise(self, stream: str) -> np.random.Generator | None:
        config = self.task.config
        return None if config.eval.deterministic else generator(config.seed, stream, "actions")


def _replayed(count: int, episodes: int) -> str:
    which = "the evaluation's episode is one" if episodes == 1 else f"{count:,} of the {episodes:,} episodes are ones"
    return f"{which} that training saw, so the policy may have learnt the answers by heart"
