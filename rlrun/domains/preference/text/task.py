"""A language model that completes prompts, and a judge that compares completions."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rlrun.algos.estimators import Estimator
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.rollout import Rollout
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.domains.preference.keys import NashAlgo
from rlrun.domains.preference.rows import Prompt, read_data
from rlrun.domains.preference.sheets import write_sheet
from rlrun.domains.preference.text.classifier import ClassifierJudge
from rlrun.domains.preference.text.evaluation import Evaluator
from rlrun.domains.preference.text.fitted import FittedJudge
from rlrun.domains.preference.text.judges import Judge, OwnJudge
from rlrun.domains.preference.text.keys import LanguageModel, TextEnv
from rlrun.domains.preference.text.nash import LeaveOneOut, Rules, TextCollector
from rlrun.domains.preference.text.policy import LanguagePolicy, model_source, text_spec
from rlrun.domains.preference.text.pretrained import Source, encodable
from rlrun.domains.preference.text.summary import summary_lines
from rlrun.domains.preference.text.tokens import Tokens
from rlrun.domains.preference.text.watcher import TextWatcher
from rlrun.envs.spec import SOLE_POLICY, PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.records import Record, Warn
from rlrun.models.policy import Policy
from rlrun.runs import checkpoints
from rlrun.runs.folder import RunFolder
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

OPENINGS = Path(__file__).with_name("openings.txt")
MOST_HELD_OUT = 1_000
TABLE_ROWS = 200  # of samples, for wandb


class TextTask(Task):
    """What needs the model, which is the tokens and the judge's device, is built when the policy is first seen."""

    default_episodes = (32, 200)

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        assert isinstance(config.env, TextEnv) and isinstance(config.model, LanguageModel)
        self.env = env = config.env
        self.model = config.model
        self.data = read_data(Path(env.data or OPENINGS), prompts_alone=True, count=None if env.judge else env.count)
        if env.judge is None and not self.data.comparisons:
            raise UsageError(
                f"{env.data} has prompts but no comparisons to fit a judge to. "
                "Set env.judge, as ./file.py:function or a classifier's name."
            )
        if env.judge is not None and not env.classifier:
            Part.read(env.judge, "env.judge").load()  # a typo need not wait for the model
        self.training, self.held_out = self._split()
        algo = config.algo
        mixture, kl_coef = (algo.mixture, algo.kl_coef) if isinstance(algo, NashAlgo) else (1.0, 0.0)
        self.rules = Rules(env.num_envs, env.samples, env.opponents, env.max_new_tokens, mixture, kl_coef)
        self.policy: LanguagePolicy
        self.long_prompts = 0
        self.samples: list[dict[str, Any]] = []
        self._stored_judge: Mapping[str, Any] | None = None

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        source = model_source(self.model)
        vocabulary = getattr(source.config().get_text_config(), "vocab_size", None)
        if not vocabulary:
            raise UsageError(f"{source} is not a causal language model: it has no vocabulary.")
        return {SOLE_POLICY: text_spec(vocabulary)}

    def collector(self, actors: Actors) -> Collector:
        self._meet(actors)
        for record in self.data.warnings:
            self.warn(record)
        if not self.held_out:
            message = "no prompt is held out, so evaluation uses those of training."
            hint = "Give more prompts and an env.held_out above 0, or env.eval_data."
            self.warn(Record("no_held_out_prompts", message, hint, "env", "env.held_out"))
        return self._collector(derive_seed(self.config.seed, "actions", self.ranks.rank))

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        return self._collector(derive_seed(self.config.seed, "check")).collect().rollouts

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        return LeaveOneOut(self.env.samples) if algo.baseline == "none" else super().estimator(algo, policy)

    def trained_in(self, folder: RunFolder) -> None:
        """A fitted judge is part of the run, so other prompts are judged by it too."""
        self._review_held_out(folder.read_config()["env"])
        if self.env.judge is None and (stored := checkpoints.load_last(folder, lambda _: None)):
            self._stored_judge = stored["ranks"][0]["collector"]["judge"]

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        self._meet(actors)
        match = self.evaluator.play(self.policy, request.episodes, request.final)
        if request.final:
            self.samples = match.rows()
            watcher = self._watcher()
            watcher.see_completions(match.own.texts, match.own.completions)
            watcher.see_comparisons(match.own.texts, match.reference.texts, match.preferences)
        sizes = {"training_prompts": len(self.training), "held_out_prompts": len(self.held_out)}
        data = self.data.counts | sizes | {"long_prompts": self.long_prompts}
        judge = {"judge": figures} if (figures := self.judge.figures()) else {}
        return Evaluation(match.preferences.tolist(), match.figures() | {"data": data} | judge)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        return summary_lines(result)

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        return [write_sheet(self.samples, folder / "samples.csv")]

    def tables(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {"samples": self.samples[:TABLE_ROWS]} if self.config.logger.upload_text else {}

    def _split(self) -> tuple[list[Prompt], list[Prompt]]:
        if not self.env.eval_data:
            return _divided(self.data.prompts, self.env.held_out)
        prompts = _divided(self.data.prompts, 0)[0]
        held_out = read_data(Path(self.env.eval_data), prompts_alone=True, count=None).prompts
        if shared := len(set(held_out).intersection(prompts)):
            message = f"{shared:,} of the {len(held_out):,} prompts of env.eval_data are also in env.data."
            hint = "Remove them from one file, or the evaluation may flatter the policy."
            self.warn(Record("eval_prompts_seen", message, hint, "env", "env.eval_data"))
        return prompts, held_out

    def _review_held_out(self, then: Mapping[str, Any]) -> None:
        """`then` is the env that the run trained on. Another file or share may hold out what it trained on."""
        path, share = Path(then["data"] or OPENINGS), 0 if then["eval_data"] else then["held_out"]
        if path == Path(self.env.data or OPENINGS):
            if self.env.eval_data:
                return  # _split has compared the two files
            prompts = self.data.prompts
        else:
            try:
                prompts = read_data(path, prompts_alone=True, count=None).prompts
            except UsageError:
                return  # an evaluation on other prompts does not need that file
        if seen := len(set(_divided(prompts, share)[0]).intersection(self.held_out)):
            message = f"the run trained on {seen:,} of the {len(self.held_out):,} prompts that are now held out."
            hint = "Name new prompts with env.eval_data, or the evaluation may flatter the policy."
            self.warn(Record("eval_prompts_seen", message, hint, "env", "env.held_out"))

    def _meet(self, actors: Actors) -> None:
        policy = actors[SOLE_POLICY].policy
        assert isinstance(policy, LanguagePolicy)
        self.policy = policy

    @cached_property
    def encoded(self) -> dict[Prompt, Tokens]:
        prompts, codec = list(dict.fromkeys(self.training + self.held_out)), self.policy.codec
        room = codec.room(self.env.max_prompt_tokens, self.env.max_new_tokens)
        tokens, self.long_prompts = codec.encode(prompts, room)
        if self.long_prompts:
            message = f"{self.long_prompts:,} of {len(prompts):,} prompts keep only their last {room:,} tokens."
            hint = "Raise env.max_prompt_tokens."
            if room < self.env.max_prompt_tokens:
                hint = f"The model reads {codec.context:,} tokens in all. A lower env.max_new_tokens leaves more room."
            self.warn(Record("long_prompts", message, hint, "env", "env.max_prompt_tokens"))
        return dict(zip(prompts, tokens, strict=True))

    @cached_property
    def judge(self) -> Judge:
        env, device = self.env, self.policy.device
        with own_globals(derive_seed(self.config.seed, "judge")):
            if env.classifier:
                source = Source(env.classifier, "env.judge", env.trust_remote_code)
                return ClassifierJudge(
                    source,
                    env.judge_label,
                    env.judge_input,
                    env.judge_max_tokens,
                    device,
                    self.warn,
                    self.model.today(),
                )
            if env.judge is not None:
                return OwnJudge(Part.read(env.judge, "env.judge"), self.warn)
            source = Source(env.judge_encoder, "env.judge_encoder", env.trust_remote_code)
            judge = FittedJudge(self.data.comparisons, source, env.judge_max_tokens, device, self.warn)
        if self._stored_judge:
            judge.load_state_dict(self._stored_judge)
        return judge

    @cached_property
    def evaluator(self) -> Evaluator:
        prompts = [(prompt, self.encoded[prompt]) for prompt in self.held_out or self.training]
        return Evaluator(prompts, self.judge, self.env.max_new_tokens, self.config.seed)

    def _collector(self, seed: int) -> TextCollector:
        prompts = [(prompt, self.encoded[prompt]) for prompt in self.training]
        return TextCollector(self.policy, prompts, self.judge, self.rules, self._watcher(), seed)

    def _watcher(self) -> TextWatcher:
        return TextWatcher(self.rules.kl_coef, self.warn if self.config.guards.enabled else lambda _: None)


def _divided(prompts: Sequence[Prompt], share: float) -> tuple[list[Prompt], list[Prompt]]:
    """Those for training and those held out, by a hash of the text, so that neither seed nor row order matters."""
    ordered = sorted(prompts, key=lambda prompt: hashlib.sha256(encodable(prompt).encode()).digest())
    count = min(math.ceil(round(share * len(ordered), 6)), MOST_HELD_OUT, len(ordered) - 1)
    return ordered[count:], ordered[:count]
