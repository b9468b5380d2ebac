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
    spec: EnvSpec, kwargs: dict[str, Any], wrappers: Sequence[Any]
) -> tuple[dict[str, Any], Sequence[Any]]:
    """The arguments of a registered vector env, and the wrappers that are left to apply."""
    if not str(spec.vector_entry_point).startswith("ale_py."):
        return kwargs, wrappers
    # Unless asked to, it must not clip the rewards, or the game's own score would be lost.
    kwargs, left = {"reward_clipping": False, **kwargs}, []
    for wrapper in wrappers:
        part = Part.read(wrapper, "env.wrappers")
        given = dict(part.kwargs)
        if part.id == "AtariPreprocessing":
            size = given.pop("screen_size", 84)
            width, height = (size, size) if isinstance(size, int) else size
            kwargs = {"use_fire_reset": False, "stack_num": 1, **kwargs, "img_width": width, "img_height": height}
            kwargs |= {theirs: given.pop(name, default) for name, (theirs, default) in _PREPROCESSING.items()}
        elif part.id == "FrameStackObservation":
            kwargs["stack_num"] = given.pop("stack_size", None)
        else:
            left.append(wrapper)
            continue
        if given:
            raise UsageError(f"ale-py's vector env has nothing like {part.id}'s {next(iter(given))}. Leave it out.")
    return kwargs, left
