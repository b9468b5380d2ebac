"""A language model that completes prompts, and a judge that compares completions."""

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
from rlrun.domains.preference.data import Prompt, digest, read_answers, read_data
from rlrun.domains.preference.files import write_sheet
from rlrun.domains.preference.keys import NashAlgo
from rlrun.domains.preference.text.evaluation import TextEvaluator, summary_lines
from rlrun.domains.preference.text.fitted import FittedJudge
from rlrun.domains.preference.text.judges import ClassifierJudge, CustomJudge, Judge
from rlrun.domains.preference.text.keys import CHOSEN, LanguageModel, TextEnv
from rlrun.domains.preference.text.monitor import RewardHackingMonitor
from rlrun.domains.preference.text.nash import LeaveOneOut, TextCollector
from rlrun.domains.preference.text.policy import LanguagePolicy, model_source, text_spec
from rlrun.domains.preference.text.pretrained import ModelSource
from rlrun.domains.preference.text.splits import OPENINGS, split_prompts, trained_on
from rlrun.domains.preference.text.supervised import Example, FineTuning
from rlrun.domains.preference.text.tokens import Tokens
from rlrun.envs.spaces.spec import SOLE_POLICY, PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.models.policy import Policy
from rlrun.pretrain.stage import Pretraining
from rlrun.runs import checkpoints
from rlrun.runs.folder import RunFolder
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

TABLE_ROWS = 200  # of samples, for wandb


class TextTask(Task):
    """The task of `env=text`. The tokens and the judge need the model, so they are built once the policy is known."""

    default_episodes = (32, 200)
    return_names = ("win rate against the model as loaded", "win rate in training, against the opponent")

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
        self.splits = split_prompts(self.data.prompts, env.held_out, env.validation, env.eval_data)
        self.seen = set(map(digest, self.splits.training + self.splits.validation))
        self.mixture = config.algo.mixture if isinstance(config.algo, NashAlgo) else 1.0
        self.kl_coef = config.algo.kl_coef if isinstance(config.algo, NashAlgo) else 0.0
        self.policy: LanguagePolicy
        self.long_prompts = 0
        self.samples: list[dict[str, Any]] = []
        self._examples: list[Example] = []
        self._stored_judge: Mapping[str, Any] | None = None

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """One policy over the model's vocabulary. Only its configuration is loaded."""
        source = model_source(self.model)
        vocabulary = getattr(source.config().get_text_config(), "vocab_size", None)
        if not vocabulary:
            raise UsageError(f"{source} is not a causal language model: it has no vocabulary.")
        return {SOLE_POLICY: text_spec(vocabulary)}

    def collector(self, actors: Actors) -> Collector:
        """The collector of training, after warnings on the prompts."""
        self._bind(actors)
        for record in self.data.warnings:
            self.warn(record)
        if not self.splits.test:
            message = "no prompt is held out, so evaluation uses those of training."
            hint = "Give more prompts and an env.held_out above 0, or env.eval_data."
            self.warn(Diagnostic("no_held_out_prompts", message, hint, "env", "env.held_out"))
        return self._collector(derive_seed(self.config.seed, "actions", self.ranks.rank))

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        """One iteration's rollout, from random numbers of its own."""
        with self.judge.isolated_rng():
            return self._collector(derive_seed(self.config.seed, "check")).collect().rollouts

    def check_new_run(self) -> None:
        """Refuse answers that cannot be learnt, before the slower checks."""
        if self.config.pretrain.wanted:
            self._examples = self._read_examples()

    def pretrain(self, stage: Pretraining) -> dict[str, Any]:
        """Supervised fine-tuning. Its result is the reference of the KL penalty and of the opponent."""
        self.seen |= {digest(example.prompt) for example in self._examples}
        return FineTuning(stage.algorithms[SOLE_POLICY].setup, self.config).run(self._examples, stage)

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        """The leave-one-out baseline, unless `algo.baseline` names another."""
        return LeaveOneOut(self.env.samples) if algo.baseline == "none" else super().estimator(algo, policy)

    def trained_in(self, folder: RunFolder) -> None:
        """A fitted judge is part of the run, so other prompts are judged by it too."""
        if self.env.judge is None and (stored := checkpoints.load_last(folder, lambda _: None)):
            self._stored_judge = stored["ranks"][0]["collector"]["judge"]

    def seen_data(self) -> str:
        """The digests of all prompts but the held-out ones, with those of any weights that it started from."""
        return " ".join(sorted(self.seen))

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:
        """With another file or share, the final evaluation might meet prompts that these weights have seen."""
        self.seen |= trained_on(checkpoint, run, self.env.data)

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """The win rate against the reference: on the held-out prompts at the end, and before on those of validation."""
        self._bind(actors)
        splits = self.splits
        unseen = [prompt for prompt in splits.test if digest(prompt) not in self.seen]
        if request.final or self.env.validation is None:
            self._review_test_prompts(len(unseen))
            prompts = unseen or splits.test or splits.training
        else:
            prompts = splits.validation or splits.training
        with self.judge.isolated_rng():
            match = self.evaluator.play(self.policy, prompts, request.episodes, request.final)
        if request.final:
            self.samples = match.rows()
            monitor = self._monitor()
            monitor.see_completions(match.own.texts, match.own.completions)
            monitor.see_comparisons(match.own.texts, match.reference.texts, match.preferences)
        sizes = {
            "training_prompts": len(splits.training),
            "validation_prompts": len(splits.validation),
            "held_out_prompts": len(unseen),
            "long_prompts": self.long_prompts,
        }
        figures = match.figures() | {"data": self.data.counts | sizes}
        if self.policy.supervised is not None:
            figures["supervised"] = True
        if isinstance(self.judge, FittedJudge):
            figures["judge"] = self.judge.quality
            if request.final:
                figures["nonsense_win_rate"] = self.evaluator.nonsense_win_rate(match)
        return Evaluation(match.preferences.tolist(), figures)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """The final evaluation's lines for the terminal."""
        return list(summary_lines(result))

    def yardsticks(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Against itself, a model wins half."""
        return {"the model as loaded": 0.5}

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        """Write samples.csv and samples.jsonl."""
        return [write_sheet(self.samples, folder / "samples.csv")]

    def tables(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """Users' text goes to a logger only if they ask for that."""
        return {"samples": self.samples[:TABLE_ROWS]} if self.config.logger.upload_text else {}

    def _review_test_prompts(self, unseen: int) -> None:
        total = len(self.splits.test)
        if unseen < total:
            outcome = "so it leaves them out" if unseen else "so its figures are those of training"
            message = f"the run trained on {total - unseen:,} of the {total:,} prompts of the evaluation, {outcome}."
            hint = "Name new prompts with env.eval_data."
            self.warn(Diagnostic("eval_prompts_seen", message, hint, "env", "env.eval_data"))

    def _read_examples(self) -> list[Example]:
        """Those of pretrain.data without the evaluations' prompts, sorted so that the rows' order does not matter."""
        file = Path(self.config.pretrain.data or "")
        if file.name == CHOSEN and not file.is_file():  # a folder of that name makes the key a path
            file = Path(self.env.data or "")
        answers = read_answers(file, self.env.count)
        filled = [(prompt, answer) for prompt, answer in answers if answer.strip()]
        evaluated = {tuple(prompt.split()) for prompt in self.splits.validation + self.splits.test}
        pairs = sorted(pair for pair in filled if tuple(pair[0].split()) not in evaluated)
        if not pairs:
            why = "all its prompts are kept for evaluation" if filled else "no row has a winner or a filled answer"
            raise UsageError(f"{file} has no answer for pretrain.data to learn: {why}. Give it more rows.")
        codec = self.policy.codec
        room = codec.room(self.env.max_prompt_tokens, self.env.max_new_tokens)
        given, long_prompts = codec.encode([prompt for prompt, _ in pairs], room)
        rows = list(zip(pairs, given, codec.encode_answers(pairs), strict=True))
        losses = {
            "empty and left out": len(answers) - len(filled),
            "without the start of their prompt": long_prompts,
            "cut at the model's length": sum(len(start) + len(answer) > codec.context for _, start, answer in rows),
        }
        if found := ", ".join(f"{count:,} are {what}" for what, count in losses.items() if count):
            message = f"of the {len(answers):,} answers in {file.name}, {found}."
            hint = f"A prompt keeps {room:,} tokens, as env.max_prompt_tokens allows, of {codec.context:,} in all."
            self.warn(Diagnostic("pretrain_answers_cut", message, hint, "env", "pretrain.data"))
        return [Example(pair[0], start, answer[: codec.context - len(start)]) for pair, start, answer in rows]

    def _bind(self, actors: Actors) -> None:
        policy = actors[SOLE_POLICY].policy
        assert isinstance(policy, LanguagePolicy)
        self.policy = policy

    @cached_property
    def encoded(self) -> dict[Prompt, Tokens]:
        """Each prompt's tokens."""
        prompts = list(dict.fromkeys(self.splits.training + self.splits.validation + self.splits.test))
        codec = self.policy.codec
        room = codec.room(self.env.max_prompt_tokens, self.env.max_new_tokens)
        tokens, self.long_prompts = codec.encode(prompts, room)
        if self.long_prompts:
            message = f"{self.long_prompts:,} of {len(prompts):,} prompts keep only their last {room:,} tokens."
            hint = "Raise env.max_prompt_tokens."
            if room < self.env.max_prompt_tokens:
                hint = f"The model reads {codec.context:,} tokens in all. A lower env.max_new_tokens leaves more room."
            self.warn(Diagnostic("long_prompts", message, hint, "env", "env.max_prompt_tokens"))
        return dict(zip(prompts, tokens, strict=True))

    @cached_property
    def judge(self) -> Judge:
        """A classifier, the user's function, or else a judge that is fitted to the training prompts' comparisons."""
        env = self.env
        device = self.policy.device
        with own_globals(derive_seed(self.config.seed, "judge")):
            if env.classifier:
                return ClassifierJudge(env, self.model.today(), device, self.warn)
            if env.judge is not None:
                return CustomJudge(Part.read(env.judge, "env.judge"), device, self.warn)
            source = ModelSource(env.judge_encoder, "env.judge_encoder", env.trust_remote_code)
            training = set(self.splits.training)
            comparisons = [row for row in self.data.comparisons if row.prompt in training]
            judge = FittedJudge(comparisons, source, env.judge_max_tokens, device, self.warn)
        if self._stored_judge:
            judge.load_state_dict(self._stored_judge)
        return judge

    @cached_property
    def evaluator(self) -> TextEvaluator:
        """Keeps the reference's completions from one evaluation to the next."""
        return TextEvaluator(self.encoded, self.judge, self.env.max_new_tokens, self.config.seed)

    def _collector(self, seed: int) -> TextCollector:
        if not self.splits.training:
            raise UsageError("Every prompt of env.data is also in env.eval_data, which leaves none to train on.")
        prompts = [(prompt, self.encoded[prompt]) for prompt in self.splits.training]
        return TextCollector(
            self.policy, prompts, self.judge, self._monitor(), self.env, self.mixture, self.kl_coef, seed
        )

    def _monitor(self) -> RewardHackingMonitor:
        return RewardHackingMonitor(self.kl_coef, self.warn if self.config.guards.enabled else lambda _: None)
