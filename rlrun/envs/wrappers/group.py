"""Copies of a Gymnasium env whose wrappers may change its score or move its mask."""

import dataclasses
from typing import Any

from rlrun.envs import access
from rlrun.envs.copies import Episode, FaultPolicy, Make, Seeds
from rlrun.envs.gym_group import GymGroup
from rlrun.envs.spec import PolicySpec
from rlrun.envs.wrappers.survey import mask_place, running_normalizers
from rlrun.envs.wrappers.watch import OWN_SCORE
from rlrun.guards.records import Record

OWN_RETURN = "own_return"  # the key of an episode's info


class WrappedGroup(GymGroup):
    """`score` is env.score. Unless that is `own`, an episode's own return goes into its info once one has differed."""

    def __init__(
        self, make: Make, count: int, seeds: Seeds, faults: FaultPolicy, score: str | None, evaluating: bool
    ) -> None:
        self.score = score
        self.evaluating = evaluating
        self.watched = False
        self.changed_by: dict[str, None] = {}  # names of wrappers, as ordered sets
        self.ended_by: dict[str, None] = {}
        super().__init__(make, count, seeds, faults)

    def _specs(self, env: Any) -> dict[str, PolicySpec]:
        if self.faults.warn and (names := access.apply(env, running_normalizers)):
            message = (
                f"{names[0]} keeps its statistics in each env copy, and no checkpoint holds them. Evaluation, "
                "resume, load_policy and export start without them, so the policy sees other numbers than it learnt on."
            )
            hint = f"Remove {names[0]}, and set model.normalize_obs=true."
            self.faults.warn(Record("wrapper_statistics", message, hint, "env"))
        place = access.apply(env, mask_place)
        return {name: dataclasses.replace(spec, mask_place=place) for name, spec in super()._specs(env).items()}

    def _ended(self, index: int) -> Episode:
        episode = super()._ended(index)
        own = (self.copies[index].info.last or {}).get(OWN_SCORE)
        if own is None:
            return episode
        self.watched = True
        if self.score == "own":
            return episode._replace(total=own.total)
        known = len(self.changed_by) + len(self.ended_by)
        self.changed_by |= dict.fromkeys(own.changed_by)
        self.ended_by |= dict.fromkeys([own.ended_by] if own.ended_by else [])
        if self.score is None and self.faults.warn and len(self.changed_by) + len(self.ended_by) > known:
            hint = "Set env.score=own to report the env's own return, or env.score=wrapped if this is meant."
            self.faults.warn(Record("score_changed", f"reported returns are {self.caveat}.", hint, "env"))
        # An evaluation needs it of every episode for a fair mean, and drops it if none has differed.
        if self.changed_by or self.evaluating:
            return episode._replace(info={**episode.info, OWN_RETURN: own.total})
        return episode

    def reported(self, episodes: list[Episode]) -> list[Episode]:
        """An evaluation's episodes, with their own returns only if a wrapper has changed one."""
        if self.changed_by or not self.watched:
            return episodes
        return [one._replace(info={k: v for k, v in one.info.items() if k != OWN_RETURN}) for one in episodes]

    @property
    def caveat(self) -> str | None:
        """What the wrappers have been seen to do to the returns."""
        causes = []
        if self.changed_by:
            verb = "change" if len(self.changed_by) > 1 else "changes"
            causes.append(f"{' and '.join(self.changed_by)} {verb} its rewards")
        if self.ended_by:
            causes.append(f"{' and '.join(self.ended_by)} cuts its episodes into parts, such as single lives")
        return f"not the env's own: {', and '.join(causes)}" if causes else None
