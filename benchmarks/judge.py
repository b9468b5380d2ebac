"""The fitted judge's accuracy beside simpler rules: python -m benchmarks.judge [FILE].

It runs on generated comparisons that go round in a cycle, and on FILE. The Bradley-Terry model is the same fit
without its cyclic term.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from rlrun.domains.preference.data import Preference, Prompt, read_data
from rlrun.domains.preference.text.features import Embedder
from rlrun.domains.preference.text.fitted import as_pairs
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.pairwise import CYCLE, GRID, held_out_accuracy
from rlrun.domains.preference.text.pretrained import ModelSource

# Each kind of answer is preferred to the next, and the last to the first.
KINDS = (
    ("go for a run", "play football", "swim some laps", "ride a bike", "lift weights"),
    ("cook a stew", "bake some bread", "make fresh pasta", "eat at a diner", "try a new recipe"),
    ("read a novel", "visit the library", "write a poem", "study some history", "browse a bookshop"),
)
OPENINGS = ("You could {}.", "Why not {}?", "I would {}, if I were you.", "My advice is to {}.", "Just {} today.")
NOISE = 0.1


def cyclic_comparisons(count: int = 600) -> list[Preference]:
    """Each prompt occurs once, and a tenth of the labels are wrong."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(count):
        chosen, rejected = (str(rng.choice(OPENINGS)).format(rng.choice(KINDS[(number + n) % 3])) for n in (0, 1))
        prompt = Prompt(f"I have {number + 10} minutes to spare. What shall I do?")
        rows.append(Preference(prompt, *((rejected, chosen) if rng.random() < NOISE else (chosen, rejected))))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    file = parser.parse_args().file
    torch.set_num_threads(1)
    env = TextEnv()
    embedder = Embedder(ModelSource(env.judge_encoder, "env.judge_encoder"), env.judge_max_tokens, torch.device("cpu"))
    cases = [("generated cycles", cyclic_comparisons(), ["prompts"])]
    cases += [(file.name, read_data(file).comparisons, ["prompts", "pairs"])] if file else []
    print(
        "| PreferenceData | Held out | Pairs | Fitted judge | Bradley-Terry | Length alone |\n|---|---|---|---|---|---|"
    )
    for name, comparisons, splits in cases:
        answers, pairs = as_pairs(comparisons)
        features, lengths = embedder.features(answers)[0], np.array([len(text) for _, text in answers])
        for split in splits:
            own, plain = (held_out_accuracy(features, lengths, pairs, split, g) for g in (GRID, GRID | {CYCLE: (0,)}))
            if own and plain:
                shares = (own["accuracy"], plain["accuracy"], own["length_accuracy"])
                print(f"| {name} | {split} | {own['pairs']:,} | {' | '.join(f'{s:.1%}' for s in shares)} |", flush=True)
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
