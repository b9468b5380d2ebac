"""Judges of pairs of completions: the user's own function, or a pretrained classifier."""

import contextlib
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from rlrun.algos.learner import UNSAVED_HINT
from rlrun.algos.part_state import PartState
from rlrun.config.parts import Part, instantiated
from rlrun.config.user_code import check_arguments
from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.pretrained import BatchedEncoder, ModelSource
from rlrun.domains.preference.text.tokens import ChatTemplate
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.guards.exceptions import raised
from rlrun.tables import printable

ORDER_BIAS = 0.1
LEAST_PAIRS = 8
BETTER_LABELS = ("positive", "pos")


class Judge(ABC):
    """Compares completions in pairs."""

    @abstractmethod
    def __call__(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        """[n]: the probability that each first is preferred to its second."""

    def prepare(self) -> None:  # noqa: B027 - optional
        """Called before a run that has no state to load."""

    def in_both_orders(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        """As a call, without any favour for the first or the second place. rlrun's own judges have none."""
        return self(prompts, firsts, seconds)

    @contextlib.contextmanager
    def isolated_rng(self) -> Iterator[None]:
        """A block, such as an evaluation, whose random numbers neither change those of training nor depend on them."""
        yield

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds of it."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027 - optional
        """Go on from a `state_dict`."""


class CustomJudge(Judge):
    """A function, or what a class or a factory builds, with its answers checked. Checkpoints hold its state."""

    def __init__(self, part: Part, device: torch.device, warn: Warn) -> None:
        self.warn = warn
        factory = part.load()
        self.function: Callable[..., Any]
        builds = isinstance(factory, type) or (_takes(factory, 0, part.kwargs) and not _takes(factory, 3, part.kwargs))
        if builds or "_partial_" in part.kwargs:
            self.function = part.build()
        else:
            self.function = functools.partial(factory, **instantiated(part.kwargs, part.key))
        if not _takes(self.function, 3, {}):
            given = f", with {', '.join(part.kwargs)}" * bool(part.kwargs and not builds)
            raise UsageError(f"env.judge={part.id} cannot be called as judge(prompts, firsts, seconds){given}.")
        self.order_checked = False
        holder = functools.partial(self.function) if inspect.isroutine(self.function) else self.function
        self.state = PartState(holder, device, frozen=True)
        self._as_built = self.state.snapshot()

    def __call__(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        preferences = self._checked(prompts, firsts, seconds)
        if not self.order_checked and len(preferences) >= LEAST_PAIRS:
            self.order_checked = True
            with self.isolated_rng():
                self._review_order(preferences + self._checked(prompts, seconds, firsts))
        return preferences

    def in_both_orders(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        """The mean of P(first, second) and 1 - P(second, first)."""
        return (self(prompts, firsts, seconds) + 1 - self._checked(prompts, seconds, firsts)) / 2

    @contextlib.contextmanager
    def isolated_rng(self) -> Iterator[None]:
        """Inside, the judge's generators, or its `state_dict`, are as they were built."""
        in_training = self.state.snapshot()
        self.state.rewind(self._as_built)
        try:
            yield
        finally:
            self.state.rewind(in_training)

    def _checked(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        try:
            with torch.no_grad():
                result = self.function(list(prompts), list(firsts), list(seconds))
        except (Exception, SystemExit) as error:
            raise _judge_raised(error) from error
        try:
            plain = result.detach().double().cpu() if isinstance(result, torch.Tensor) else result
            preferences = np.asarray(plain, np.float64)
        except (TypeError, ValueError):
            preferences = np.zeros(0)
        if result is None or preferences.shape not in ((len(firsts),), (len(firsts), 1)):
            raise _bad_answer(f"{str(result)[:80]!r} for {len(firsts)} pairs")
        preferences = preferences.reshape(-1)
        for row in np.flatnonzero(~((preferences >= 0) & (preferences <= 1)))[:1]:
            pair = f"{firsts[row][:60]!r} against {seconds[row][:60]!r}, after {prompts[row][:60]!r}"
            raise _bad_answer(f"{preferences[row]:g} for {pair}")
        return preferences

    def _review_order(self, sums: np.ndarray) -> None:
        if abs(sums.mean() - 1) > ORDER_BIAS + 2 * sums.std() / len(sums) ** 0.5:
            message = f"the judge's P(a, b) + P(b, a) is {sums.mean():.2f} on average, so it favours one place."
            hint = "Give 0.5 for a tie, and average its answer with 1 less its answer for the swapped pair."
            self.warn(Diagnostic("judge_order_bias", message, hint, "env", "env.judge"))

    def state_dict(self) -> dict[str, Any]:
        """The judge's attributes and generators, without its networks."""
        return {"order_checked": self.order_checked, "part": self.state.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore them, and warn of any that could not be saved."""
        self.order_checked = state["order_checked"]
        self.state.load_state_dict(state["part"])
        if names := ", ".join(sorted(self.state.unsaved)):
            message = f"the checkpoint does not bring back the judge's {names}, so the resume may not be exact."
            public = "the checkpoint does not bring back all of the judge's state."
            self.warn(Diagnostic("state_not_restored", message, UNSAVED_HINT, "judge", "env.judge", public=public))


def _takes(function: Any, positional: int, kwargs: Mapping[str, Any]) -> bool:
    try:
        check_arguments(function, positional, kwargs, "env.judge")
    except UsageError:
        return False
    return callable(function)


def _judge_raised(error: BaseException) -> Fault:
    """Its message may quote a prompt or a completion."""
    fault = raised(error, "judge", "the judge")
    record = fault.record
    record.public = f"the judge raised {type(error).__name__}."
    record.message = printable(record.message)
    record.details = "\n".join(map(printable, (record.details or "").split("\n")))
    return fault


def _bad_answer(what: str) -> Fault:
    hint = "Return one probability from 0 to 1 for each pair. For scores, that is the sigmoid of their difference."
    public = "the judge did not return one probability for each pair."
    return Fault(Diagnostic("judge_output", f"the judge returned {what}.", hint, "judge", "env.judge", public=public))


class ClassifierJudge(Judge):
    """P(a, b) is the sigmoid of the difference of their scores: the only output, or one label's log-odds."""

    def __init__(self, env: TextEnv, today: datetime | None, device: torch.device, warn: Warn) -> None:
        self.source = source = ModelSource(env.judge, "env.judge", env.trust_remote_code)
        self.warn = warn
        auto = "AutoModelForSequenceClassification"
        self.reader = BatchedEncoder(source, auto, "a classifier", env.judge_max_tokens, device)
        self.label = _label_index(source, self.reader.model.config.id2label, env.judge_label)
        tokenizer = self.reader.tokenizer
        self.layout = env.judge_input
        if self.layout == "auto":
            self.layout = "chat" if tokenizer.chat_template else "joined"
        if self.layout == "chat" and not tokenizer.chat_template:
            raise UsageError(f"{source} has no chat template, so env.judge_input cannot be chat.")
        self.chat = ChatTemplate(source, tokenizer, today, {}) if self.layout == "chat" else None
        tokenizer.truncation_side = "right" if self.layout == "completion" else "left"  # the prompt goes first

    def __call__(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        sides = [[self._shown(*pair) for pair in zip(prompts, side, strict=True)] for side in (firsts, seconds)]
        distinct = list(dict.fromkeys(sides[0] + sides[1]))
        scores, cut = self.reader.read(list(zip(*distinct, strict=True)), self._scores, self.layout != "chat")
        if not np.isfinite(scores).all():
            message = f"{self.source} gave a score that is not finite."
            raise Fault(Diagnostic("judge_output", message, "Check the classifier's weights.", "judge", "env.judge"))
        if cut:
            message = f"{cut} of {len(distinct)} texts of one batch were cut to {self.reader.max_tokens:,} tokens."
            hint = "Raise env.judge_max_tokens, if the classifier reads more."
            self.warn(Diagnostic("long_answers", message, hint, "env", "env.judge_max_tokens"))
        score = dict(zip(distinct, scores.tolist(), strict=True))
        return expit(np.array([score[first] - score[second] for first, second in zip(*sides, strict=True)]))

    def _shown(self, prompt: Prompt, completion: str) -> tuple[str, ...]:
        if self.chat:
            messages = [*prompt.conversation(), {"role": "assistant", "content": completion}]
            return (self.chat.render(messages, add_generation_prompt=False),)
        if self.layout == "joined":
            return (prompt + " " * (prompt[-1:].strip() != "" and completion[:1].isalnum()) + completion,)
        return (str(prompt), completion) if self.layout == "pair" else (completion,)

    def _scores(self, outputs: Any, _: Tensor) -> Tensor:
        logits = outputs.logits
        if logits.shape[1] == 1:
            return logits[:, 0]
        others = torch.cat([logits[:, : self.label], logits[:, self.label + 1 :]], 1)
        return logits[:, self.label] - others.logsumexp(1)


def _label_index(source: ModelSource, labels: dict[int, str], wanted: str | None) -> int:
    if len(labels) == 1 and wanted is None:
        return 0
    for index, name in labels.items():
        if name.lower() in (BETTER_LABELS if wanted is None else [wanted.lower()]):
            return index
    problem = "Say which is better with env.judge_label" if wanted is None else f"env.judge_label={wanted} is none"
    raise UsageError(f"{source} has the labels {', '.join(list(labels.values())[:30])}. {problem}.")
