"""Supervised fine-tuning on answers, which is what `pretrain` does for a language model."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rlrun.algos.algorithm import Setup
from rlrun.algos.supervised import side_optimizer
from rlrun.algos.updater import Differentiated, Updater
from rlrun.config.schema import Config
from rlrun.domains.preference.data import Prompt, digest
from rlrun.domains.preference.text.policy import PROMPT, LanguagePolicy
from rlrun.domains.preference.text.tokens import PAD, Tokens, left_padded
from rlrun.guards.diagnostics import Diagnostic
from rlrun.pretrain.stage import Pretraining
from rlrun.seeding import generator

# docs/domains/preferences.md states the first three.
ADAPTER_LR = 1e-3
FULL_LR = 5e-5
MINIBATCH_SIZE = 16
MOST_HELD_OUT = 256  # prompts
CHECK_EVERY = 100  # updates, if a pass has more
PATIENCE = 3  # checks
LEAST_PATIENCE = 10  # updates
GAIN = 0.005  # the share by which the loss must fall in that time
LEAST_GAIN = 0.002  # nats a token
BLIND_EPOCHS = 3  # with nothing held out


class Example(NamedTuple):
    """A prompt, its tokens, and those of the answer to learn."""

    prompt: Prompt
    given: Tokens
    answer: Tokens


class TokenFit(NamedTuple):
    """Means over the answers' tokens."""

    loss: float
    accuracy: float


def answer_logits(policy: LanguagePolicy, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Tensor]]:
    """The logits [n, V] that predict the answers' tokens, and those tokens [n], in parts that fit in memory."""
    if not examples:
        return
    examples = sorted(examples, key=lambda example: len(example.given) + len(example.answer))
    longest = max(len(example.answer) for example in examples)
    passes = policy.backward_passes(len(examples), longest, {PROMPT: left_padded([one.given for one in examples])})
    size = math.ceil(len(examples) / passes) if policy.left_pads else 1
    for start in range(0, len(examples), size):
        part = examples[start : start + size]
        inputs = torch.as_tensor(left_padded([[*one.given, *one.answer[:-1]] for one in part]), device=policy.device)
        targets = torch.as_tensor(left_padded([one.answer for one in part]), device=policy.device)
        # Fitted through its temperature, a model would learn to undo it.
        logits = policy.logits(inputs, targets.shape[1])[0] * policy.temperature
        yield logits[targets != PAD], targets[targets != PAD]


class FineTuning:
    """AdamW on the cross-entropy of the answers. The ranks share each minibatch, and all take the same steps."""

    def __init__(self, setup: Setup, config: Config) -> None:
        policy = setup.policy
        assert isinstance(policy, LanguagePolicy)
        self.policy = policy
        self.keys = config.pretrain
        self.ranks = setup.ranks
        self.setup = setup
        self.rng = generator(config.seed, "pretrain")

    def run(self, examples: Sequence[Example], stage: Pretraining) -> dict[str, Any]:
        """Fit the policy, and make it the reference. Returns the figures for run.json."""
        prompts = sorted({example.prompt for example in examples}, key=digest)
        count = min(math.ceil(round(self.keys.held_out * len(prompts), 6)), MOST_HELD_OUT, len(prompts) - 1)
        apart = set(prompts[:count])
        held_out = [example for example in examples if example.prompt in apart]
        training = [example for example in examples if example.prompt not in apart]
        stage.say(f"Fine-tuning on {len(training):,} answers, with {len(held_out):,} more held out.")
        lr = self.keys.lr or (ADAPTER_LR if self.policy.frozen is None else FULL_LR)
        with side_optimizer(self.setup, "policy", lr, "pretrain.lr") as updater:
            figures = self._fit(updater, training, held_out, stage)
        self.policy.become_reference()
        return {"answers": len(training), "held_out_answers": len(held_out)} | figures

    def _fit(
        self, updater: Updater, training: Sequence[Example], held_out: Sequence[Example], stage: Pretraining
    ) -> dict[str, Any]:
        measured = held_out or training[:MOST_HELD_OUT]
        name = "held-out" if held_out else "training"
        size = self.keys.minibatch_size or MINIBATCH_SIZE
        per_epoch = math.ceil(len(training) / size)
        every = min(per_epoch, CHECK_EVERY)
        stops_itself = bool(held_out) and self.keys.epochs is None
        last = None if stops_itself else per_epoch * (self.keys.epochs or BLIND_EPOCHS)
        weights = updater.stepper.flat.weights.detach()
        kept_weights = weights.clone()
        first = kept = fit = self._measure(measured)
        bar = first.loss
        kept_at = 0
        gained_at = 0
        for update, minibatch in enumerate(itertools.islice(self._minibatches(training, size), last), 1):
            stage.heed_signals()
            stage.progress(f"update {update:,}: {name} loss {fit.loss:.3f}")
            self._update(updater, minibatch)
            if update % every and update != last:
                continue
            updater.finish("")
            fit = self._measure(measured)
            if fit.loss < kept.loss or not stops_itself:
                kept = fit
                kept_at = update
                kept_weights.copy_(weights)
            if fit.loss < bar - max(GAIN * bar, LEAST_GAIN):
                bar = fit.loss
                gained_at = update
            if stops_itself and update - gained_at >= max(PATIENCE * every, LEAST_PATIENCE):
                break
        weights.copy_(kept_weights)
        stage.say(
            f"After {kept_at / per_epoch:.3g} passes, the {name} loss went from {first.loss:.3f} to {kept.loss:.3f} "
            f"nats a token, and the likeliest token is right {kept.accuracy:.0%} of the time."
        )
        if not kept.loss < first.loss:
            outcome = "" if kept_at else ", so the weights stay as they were"
            message = f"fine-tuning did not lower the {name} loss{outcome}."
            hint = "Give more answers or lower pretrain.lr. With pretrain.epochs, set fewer."
            self.setup.warn(Diagnostic("pretrain_no_gain", message, hint, "model", "pretrain.data"))
        fits = {"initial_loss": first.loss, "loss": kept.loss, "accuracy": kept.accuracy}
        return {"updates": kept_at, "epochs": kept_at / per_epoch, name.replace("-", "_"): fits}

    def _minibatches(self, examples: Sequence[Example], size: int) -> Iterator[list[Example]]:
        while True:
            order = self.rng.permutation(len(examples))
            for start in range(0, len(order), size):
                yield [examples[index] for index in order[start : start + size]]

    def _update(self, updater: Updater, minibatch: Sequence[Example]) -> None:
        ranks = self.ranks
        tokens = sum(len(example.answer) for example in minibatch) / ranks.size  # the updater averages over ranks
        total = 0.0
        updater.gradients()
        for logits, targets in answer_logits(self.policy, minibatch[ranks.rank :: ranks.size]):
            loss = F.cross_entropy(logits, targets, reduction="sum") / tokens
            loss.backward()
            total += loss.item()
        updater.minimize(Differentiated(total), {"policy": total})

    @torch.no_grad()
    def _measure(self, examples: Sequence[Example]) -> TokenFit:
        sums = np.zeros(2)
        for logits, targets in answer_logits(self.policy, examples[self.ranks.rank :: self.ranks.size]):
            sums += F.cross_entropy(logits, targets, reduction="sum").item(), (logits.argmax(1) == targets).sum().item()
        return TokenFit(*(self.ranks.all_reduce_sum(sums) / sum(len(example.answer) for example in examples)).tolist())
