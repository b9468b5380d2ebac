"""ale-py's vector env preprocesses frames itself, so the usual wrappers become its arguments."""

from collections.abc import Sequence
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rlrun.config.parts import Part
from rlrun.errors import UsageError

_PREPROCESSING = {
    "noop_max": ("noop_max", 30),
    "frame_skip": ("frameskip", 4),
    "terminal_on_life_loss": ("episodic_life", False),
    "grayscale_obs": ("grayscale", True),
}


def native_settings(
    spec: EnvSpec, kwargs: dict[str, Any], wrappers: Sequence[Any], whole_episodes: bool = False
) -> tuple[dict[str, Any], Sequence[Any]]:
    """The arguments of a registered vector env, and the wrappers that are left to apply."""
    if not str(spec.vector_entry_point).startswith("ale_py."):
        return kwargs, wrappers
    # Unless asked to, it must not clip the rewards, or the game's own score would be lost.
    defaults: dict[str, Any] = {"reward_clipping": False}
    wrapped = {}
    left = []
    for wrapper in wrappers:
        part = Part.read(wrapper, "env.wrappers")
        given = dict(part.kwargs)
        if part.id == "AtariPreprocessing":
            size = given.pop("screen_size", 84)
            wrapped["img_width"], wrapped["img_height"] = (size, size) if isinstance(size, int) else size
            wrapped |= {theirs: given.pop(name, default) for name, (theirs, default) in _PREPROCESSING.items()}
            defaults |= {"use_fire_reset": False, "stack_num": 1}
        elif part.id == "FrameStackObservation":
            wrapped["stack_num"] = given.pop("stack_size", None)
        else:
            left.append(wrapper)
            continue
        if given:
            raise UsageError(f"ale-py's vector env has nothing like {part.id}'s {next(iter(given))}. Leave it out.")
    if 1 in (kwargs.get("frameskip"), wrapped.get("frameskip")):  # that one leaves the skipping to the other
        skip = max(kwargs.get("frameskip", 1), wrapped.pop("frameskip", 1))
        kwargs = kwargs | {"frameskip": skip}
    for name, value in wrapped.items():
        if kwargs.get(name, value) != value:
            raise UsageError(
                f"env.kwargs.{name}={kwargs[name]}, but env.wrappers makes it {value}. "
                "Set it in the wrapper's kwargs alone, or leave the wrapper out."
            )
    return defaults | kwargs | wrapped | ({"episodic_life": False} if whole_episodes else {}), left
