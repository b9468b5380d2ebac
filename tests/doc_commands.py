"""The commands in the docs, and their tiny versions. It needs no extra, not even pytest."""

import re
import shlex

from rlrun.cli.main import COMMANDS

TINY = {"total_steps": 64, "eval.episodes": 1, "eval.final_episodes": 2, "eval.max_episode_steps": 50}
SET_UP = ("cd", "git", "make", "pip", "source", ".")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shrunk(words):
    if words[:1] == ["resume"]:
        return [re.sub(r"^total_steps=.*", "total_steps=5000", word) for word in words]
    if words[:1] and words[0] in COMMANDS:
        return words
    words = [word for word in words if word.partition("=")[0] not in TINY]
    if "-m" in words:
        # Two jobs show a sweep; each further one costs a start of Python and torch.
        swept = [i for i, word in enumerate(words) if re.fullmatch(r"[\w.]+=[\w.-]+(,[\w.-]+)+", word)]
        for position in swept:
            words[position] = ",".join(words[position].split(",")[: 2 if position == swept[0] else 1])
        words = [re.sub(r"n_trials=\d+", "n_trials=2", word) for word in words]
    return [*words, *(f"{key}={value}" for key, value in TINY.items())]


def commands(page):
    """Each line of a page's bash blocks that is not set-up, with its words."""
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and words[0] not in SET_UP:
            yield line, words
