"""Checking that the policies built for the training env can play an evaluation env of its own."""

from collections.abc import Mapping
from typing import Any

from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.nesting import flattened
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError

_FIX = "eval.env.kwargs go over env.kwargs, and eval.env.wrappers replace env.wrappers; keep what shapes the spaces."


def check_spaces(trained: Mapping[str, PolicySpec], evaluated: Mapping[str, PolicySpec]) -> None:
    """Raise UsageError unless the policies built for training's spaces can play the evaluation's."""
    for name, spec in evaluated.items():
        if name not in trained:
            raise UsageError(f"eval.env needs a policy {name}, and training has only {', '.join(trained)}. {_FIX}")
        for what, form in (("observation_space", _observations), ("action_space", _actions)):
            if form(spec) != form(trained[name]):
                ours, theirs = (str(getattr(one, what))[:200] for one in (spec, trained[name]))
                whose = f" of {spec.who}" if spec.who else ""
                raise UsageError(
                    f"eval.env does not fit the policy: the {what}{whose} is {ours} there "
                    f"and {theirs} in training. {_FIX}"
                )


def _observations(spec: PolicySpec) -> list[Any]:
    """All but the bounds of a Box, which a policy does not read."""
    return [
        (leaf.name, leaf.kind, leaf.shape, leaf.is_bytes, leaf.space if leaf.kind == "index" else None)
        for leaf in spec.observations.leaves.values()
    ]


def _actions(spec: PolicySpec) -> list[Any]:
    return [
        (name, _form(ActionLayout(space, name, spec.max_action_range)))
        for name, _, space in flattened(spec.action_space, "action")
    ]


def _form(layout: ActionLayout) -> tuple[Any, ...]:
    """With the bounds of a Box, since they scale what a policy's outputs mean."""
    scale = (layout.center, layout.radius) if layout.kind == "gaussian" else (layout.start,)
    return layout.kind, layout.shape, layout.sizes, [part.tolist() for part in scale]
