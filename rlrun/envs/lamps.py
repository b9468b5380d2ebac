"""Three lamps must each follow a moth, seen only in a 64×64 grey byte frame."""

from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

SIZE = 64
LAMPS = 3
CHOICES = 6
DISTANCES = np.linspace(9.0, 28.0, CHOICES)
BEAM_WIDTH = 4.5  # standard deviation of the pool of light, in pixels
MOTH_RADIUS = 2
MAX_HOP = 6
FLOOR_SHADES = 32
RENDER_SCALE = 4
CENTRE = (SIZE - 1) / 2
SECTOR = 2 * np.pi / LAMPS
LAMP_COLOURS = np.array([[255, 190, 70], [90, 200, 255], [255, 110, 160]])


class Room(NamedTuple):
    """The geometry that all episodes share. Points are (row, column)."""

    aims: np.ndarray  # [lamp, direction, distance, 2]: where each choice puts the light
    reachable: np.ndarray  # [lamp, row, column]: where that lamp's moth may be
    light: np.ndarray  # [lamp, row, column, direction, distance]: brightness in (0, 1]
    walls: np.ndarray  # [row, column] bytes


class ReferenceReturns(NamedTuple):
    """Exact expected returns of three policies. `blind` is the best that ignores the frame."""

    random: float
    blind: float
    best: float

    def gap_closed(self, mean_return: float) -> float:
        """A return on the scale where random play is 0 and the best is 1."""
        return (mean_return - self.random) / (self.best - self.random)


@cache
def room() -> Room:
    """The room's geometry."""
    pixels = np.moveaxis(np.indices((SIZE, SIZE)), 0, -1)
    rows, columns = np.moveaxis(pixels - CENTRE, -1, 0)
    radius = np.hypot(rows, columns)
    turn = np.arctan2(columns, -rows) % (2 * np.pi) / SECTOR  # clockwise from the top, in sectors
    to_wall = radius * np.sin(SECTOR * np.abs(turn - turn.round()))
    free = (radius >= DISTANCES[0] - 1) & (radius <= DISTANCES[-1] + 1) & (to_wall >= 1.5)
    reachable = np.stack([free & (turn.astype(int) == lamp) for lamp in range(LAMPS)])

    angles = SECTOR * (np.arange(LAMPS)[:, None] + (np.arange(CHOICES) + 0.5) / CHOICES)
    headings = np.stack([-np.cos(angles), np.sin(angles)], axis=-1)
    aims = CENTRE + headings[:, :, None] * DISTANCES[:, None]
    misses = pixels[None, :, :, None, None] - aims[:, None, None]
    light = np.exp(-(misses**2).sum(-1) / (2 * BEAM_WIDTH**2))
    return Room(aims, reachable, light, np.where(to_wall < 0.6, 48, 0).astype(np.uint8))


def reference_returns(episode_steps: int = 16) -> ReferenceReturns:
    """Enumerate every place and choice: at each step a moth is uniform over its third of the room."""
    tables = [light[where] for light, where in zip(room().light, room().reachable, strict=True)]
    per_lamp = [(table.mean(), table.mean(0).max(), table.max((1, 2)).mean()) for table in tables]
    return ReferenceReturns(*(episode_steps * np.mean(per_lamp, axis=0)).tolist())


class Lamps(gym.Env):
    """The lamps stand in the middle of a room, and each lights the third that its moth flies in.

    The action is (direction, distance) for each lamp in turn. The reward is the mean brightness on the
    three moths of the frame just shown, between 0 and 1. Then the moths hop.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, episode_steps: int = 16, render_mode: str | None = None) -> None:
        if not isinstance(episode_steps, int) or episode_steps < 1:
            raise ValueError(f"episode_steps must be a whole number of at least 1, not {episode_steps!r}")
        self.episode_steps = episode_steps
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)
        self.action_space = gym.spaces.MultiDiscrete([CHOICES] * 2 * LAMPS)
        self._room = room()
        self._places = [np.argwhere(where).tolist() for where in self._room.reachable]
        self._allowed = [{(row, column) for row, column in places} for places in self._places]
        offsets = np.arange(-MOTH_RADIUS, MOTH_RADIUS + 1)
        self._sprite = np.where(np.hypot(offsets[:, None], offsets) < MOTH_RADIUS + 0.5, 255, 0)
        self._sprite = self._sprite.astype(np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Place the moths."""
        super().reset(seed=seed)
        rng = self.np_random
        self._floor = rng.integers(FLOOR_SHADES, size=(SIZE, SIZE), dtype=np.uint8) + self._room.walls
        self._moths = [tuple(places[rng.integers(len(places))]) for places in self._places]
        self._hops = rng.integers(-MAX_HOP, MAX_HOP + 1, (self.episode_steps, LAMPS, 2)).tolist()
        self._steps = 0
        self._shown = self._frame()
        self._lit: tuple[np.ndarray, list[int] | None] = (self._shown, None)
        return self._shown, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Pay for the light on the moths, and move them."""
        choices = np.asarray(action).tolist()
        self._lit = (self._shown, choices)
        total = 0.0
        for lamp, (down, right) in enumerate(self._hops[self._steps]):
            row, column = self._moths[lamp]
            total += self._room.light.item(lamp, row, column, choices[2 * lamp], choices[2 * lamp + 1])
            # Symmetric hops, refused at the edge, keep each moth uniform: reference_returns relies on it.
            if (row + down, column + right) in self._allowed[lamp]:
                self._moths[lamp] = (row + down, column + right)
        self._steps += 1
        self._shown = self._frame()
        return self._shown, total / LAMPS, self._steps == self.episode_steps, False, {}

    def render(self) -> Any:
        """The frame that the last action answered, with that action's pools of light."""
        frame, choices = self._lit
        grey = frame.repeat(RENDER_SCALE, 0).repeat(RENDER_SCALE, 1)
        image = np.repeat(0.6 * grey[..., None], 3, axis=-1)
        if choices is not None:
            axis = (np.arange(SIZE * RENDER_SCALE) + 0.5) / RENDER_SCALE - 0.5
            for lamp, colour in enumerate(LAMP_COLOURS):
                aim = self._room.aims[lamp, choices[2 * lamp], choices[2 * lamp + 1]]
                down, across = np.exp(-((axis - aim[:, None]) ** 2) / (2 * BEAM_WIDTH**2))
                image += 0.6 * np.outer(down, across)[..., None] * colour
        return image.clip(0, 255).astype(np.uint8)

    def _frame(self) -> np.ndarray:
        frame = self._floor.copy()
        for row, column in self._moths:
            top = row - MOTH_RADIUS
            left = column - MOTH_RADIUS
            frame[top : row + MOTH_RADIUS + 1, left : column + MOTH_RADIUS + 1] |= self._sprite
        return frame
