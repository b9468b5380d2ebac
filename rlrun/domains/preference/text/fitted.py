"""A judge that is fitted to the user's comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from rlrun.domains.preference.data import Preference, Prompt
from rlrun.domains.preference.text.features import Answer, Basis, Embedder
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.pairwise import Pairs, PairwiseModel, held_out_accuracy, train
from rlrun.domains.preference.text.pretrained import ModelSource
from rlrun.errors import UsageError, to_stderr
from rlrun.guards.diagnostics import Diagnostic, Warn


class FittedJudge(Judge):
    """Fitted once, at a run's first start. Checkpoints hold it, without its encoder."""

    def __init__(
        self, comparisons: Sequence[Preference], encoder: ModelSource, max_tokens: int, device: torch.device, warn: Warn
    ) -> None:
        self.comparisons = comparisons
        self.warn = warn
        self.embedder = Embedder(encoder, max_tokens, device)
        self.model: PairwiseModel | None = None
        self.quality: dict[str, Any] = {}

    def __call__(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        self.prepare()
        assert self.model
        answers, first, second = numbered(prompts, firsts, seconds)
        return expit(self.model.logits(self.embedder.features(answers)[0], first, second))

    def prepare(self) -> None:
        """Fit and cross-validate the model, unless a checkpoint has given it."""
        if self.model:
            return
        answers, pairs = as_pairs(self.comparisons)
        to_stderr(f"Fitting a judge to {len(pairs):,} comparisons of {len(answers):,} answers.")
        features, cut = self.embedder.features(answers)
        lengths = np.array([len(answer) for _, answer in answers])
        self.quality = {
            f"held_out_{split}": held_out_accuracy(features, lengths, pairs, split) for split in ("prompts", "pairs")
        }
        self.model = train(features, pairs)
        self.quality |= {"comparisons": len(pairs), "long_texts": cut, "priors": dict(self.model.scales)}
        if cut:
            limit = self.embedder.reader.max_tokens
            message = f"the judge's encoder reads only the first {limit:,} tokens of {cut:,} texts of env.data."
            hint = "Raise env.judge_max_tokens, if the encoder reads more."
            self.warn(Diagnostic("long_answers", message, hint, "env", "env.judge_max_tokens"))
        self._review()

    def _review(self) -> None:
        split = "prompts" if self.quality["held_out_prompts"] else "pairs"
        hint = "Give more comparisons, of more prompts; or try another env.judge_encoder, or an env.judge."
        if (found := self.quality[f"held_out_{split}"]) is None:
            message = "there are too few comparisons to tell whether the fitted judge is any good."
            self.warn(Diagnostic("judge_untested", message, hint, "env", "env.data"))
        elif found["accuracy"] <= found["length_accuracy"] + 0.5 / found["pairs"] ** 0.5:  # one standard error
            message = (
                f"the fitted judge is right in {found['accuracy']:.1%} of {found['pairs']:,} comparisons on held-out "
                f"{split}, which is no better than length alone, at {found['length_accuracy']:.1%}."
            )
            self.warn(Diagnostic("judge_no_better", message, hint, "env", "env.data"))

    def state_dict(self) -> dict[str, Any]:
        """The fitted model, its accuracy, and which encoder it reads."""
        if self.model is None:
            return {}
        model = vars(self.model) | {"basis": vars(self.model.basis)}
        return {"model": model, "quality": self.quality, "encoder": self._encoder()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Another encoder's judge is left, and this one fitted anew."""
        if state.get("encoder") == self._encoder():
            self.model = PairwiseModel(**state["model"] | {"basis": Basis(**state["model"]["basis"])})
            self.quality = state["quality"]

    def _encoder(self) -> list[Any]:
        return [self.embedder.reader.fingerprint, self.embedder.reader.max_tokens]


def numbered(
    prompts: Sequence[str], firsts: Sequence[str], seconds: Sequence[str]
) -> tuple[list[Answer], np.ndarray, np.ndarray]:
    """The distinct answers, and each pair's two places among them. The order of a pair leaves no trace in those."""
    sides = [list(zip(prompts, side, strict=True)) for side in (firsts, seconds)]
    places = {answer: place for place, answer in enumerate(sorted({*sides[0], *sides[1]}))}
    first, second = (np.array([places[answer] for answer in side]) for side in sides)
    return list(places), first, second


def as_pairs(comparisons: Sequence[Preference]) -> tuple[list[Answer], Pairs]:
    """The distinct answers of the comparisons, and the comparisons as pairs of their places."""
    counted = [row for row in comparisons if row.count]
    if not counted:
        raise UsageError(
            "No comparison of the training prompts has a count above 0, so there is nothing to fit a judge to."
        )
    answers, first, second = numbered(*zip(*((row.prompt, row.chosen, row.rejected) for row in counted), strict=True))
    targets = np.array([0.5 if row.tie else 1.0 for row in counted])
    return answers, Pairs(first, second, targets, np.array([row.count for row in counted]))
