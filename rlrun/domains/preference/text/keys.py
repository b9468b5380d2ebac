"""Keys of the text env and of language models."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from rlrun.config.keys import Sections, key
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.config.sections.model import ModelConfig
from rlrun.config.sections.pretrain import COLUMN_KEYS, PretrainConfig
from rlrun.domains.preference.keys import JudgedEnv, NashAlgo
from rlrun.errors import UsageError

TEXT = "text"
CHOSEN = "chosen"  # as pretrain.data: the answers in env.data


@dataclass(frozen=True)
class TextEnv(JudgedEnv):
    """`env=text`: prompts to complete, and a judge of the completions."""

    task = "rlrun.domains.preference.text.task:TextTask"
    may_give = (TEXT,)
    suited_model = "lm"

    data: str | None = key(
        None, "A file of prompts or comparisons; null is rlrun's openings of reviews and stories.", path=True
    )
    held_out: float = key(
        0.2, "Share of the prompts, at most 1,000, that only the final evaluation sees.", low=0, below=1
    )
    validation: float | None = key(
        0.1,
        "Share of the prompts, at most 1,000, on which `best.ckpt` and a search's best trial are chosen. "
        "Runs before format 3 have null, and choose on the final evaluation's.",
        low=0,
        below=1,
    )
    eval_data: str | None = key(None, "A file of prompts for the final evaluation, in place of `held_out`.", path=True)
    max_prompt_tokens: int = key(512, "A longer prompt loses its beginning.", low=1, high=1_000_000)
    max_new_tokens: int = key(24, "A completion ends here, if no end token came before.", low=1, high=100_000)
    samples: int = key(4, "The policy's completions of each prompt in an iteration.", low=1, high=4_096)
    opponents: int = key(2, "The opponent's completions of each prompt; every sample meets each.", low=1, high=4_096)
    judge: Any = key(
        None,
        "A [part](../domains/preferences.md#the-judge), or a classifier or its folder; null fits one to `data`.",
        path=True,
        folder=True,
    )
    judge_label: str | None = key(None, "The classifier's better label; null is `positive`, or its only output.")
    judge_input: str = key(
        "auto",
        "What the classifier reads; `auto` is `chat` if it has a chat template, and otherwise `joined`.",
        choices=("auto", "joined", "pair", "chat", "completion"),
    )
    judge_encoder: str = key(
        "sentence-transformers/all-MiniLM-L6-v2",
        "The name or folder of the model that embeds texts for a fitted judge.",
        path=True,
        folder=True,
    )
    judge_max_tokens: int = key(256, "What the classifier or the encoder reads of a text.", low=4, high=1_000_000)
    trust_remote_code: bool = key(False, "Run Python code that comes with the classifier or the encoder.")

    @property
    def classifier(self) -> str | None:
        """The name or folder in `judge`, if it is one. A part has a colon, or is a dotted path."""
        judge = self.judge
        if not isinstance(judge, str) or ":" in judge or judge.endswith(".py"):
            return None
        return judge if "/" in judge or not all(name.isidentifier() for name in judge.split(".")) else None

    def check_pairing(self, config: Sections) -> None:
        """Refuse a run without a language model or a judge, or with an algorithm that needs a critic."""
        if not isinstance(config.model, LanguageModel):
            raise UsageError(f"env={self.name} needs model=lm and its model.id, not model={config.model.name}.")
        if self.judge is None and self.data is None:
            raise UsageError(
                f"env={self.name} needs env.judge, as ./file.py:function or a classifier's name, "
                "or comparisons in env.data to fit a judge to."
            )
        algo = config.algo
        if isinstance(algo, PolicyGradientAlgo) and algo.learns_values:
            raise UsageError(
                f"algo={algo.name} needs a critic, which model=lm does not have. Use algo=nash_md, reinforce or ppo."
            )
        if isinstance(algo, NashAlgo) and algo.name in ("reinforce", "ppo") and algo.mixture != 1:
            raise UsageError(f"algo={algo.name} plays the fixed reference. For algo.mixture, use algo=nash_md.")

    def check_pretraining(self, pretrain: PretrainConfig) -> None:
        """A language model learns from answers, in the layouts of `data`."""
        for name in ("expert", *COLUMN_KEYS):
            if getattr(pretrain, name):
                raise UsageError(
                    f"pretrain.{name} does not apply to env={self.name}. "
                    f"Set pretrain.data to {CHOSEN}, or to a file with a prompt and a completion in each row."
                )
        if pretrain.data == CHOSEN and self.data is None:
            raise UsageError(f"pretrain.data={CHOSEN} learns the chosen answers of env.data. Name that file.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """Keys that have no effect beside these, each with the reason."""
        env = f"with env={self.name}"
        if not self.classifier:
            yield "env.judge_label env.judge_input", "unless env.judge is a classifier"
        if self.judge is not None:
            counts = "" if config.pretrain.data else " env.count"  # they decide which answer is the chosen one
            yield f"env.judge_encoder{counts}", "with env.judge, since no judge is fitted"
            if not self.classifier:
                yield "env.judge_max_tokens env.trust_remote_code", "with a judge of your own"
        if self.eval_data:
            yield "env.held_out", "with env.eval_data"
        yield "algo.rollout_steps", f"{env}; an iteration has env.num_envs × env.samples completions"
        yield "algo.gamma algo.gae_lambda algo.whole_episodes", f"{env}, where whole completions are judged"
        yield "algo.max_episode_steps eval.max_episode_steps", f"{env}; see env.max_new_tokens"
        yield "algo.reference algo.exploration", f"{env}, whose reference is the model that training starts from"
        yield "eval.deterministic", f"{env}, which always samples; see model.temperature"

    def hints(self, config: Sections) -> list[str]:
        """An algorithm without the KL penalty may degenerate."""
        if isinstance(config.algo, NashAlgo):
            return []
        return [f"algo={config.algo.name} plays the reference without a KL penalty, so its texts may degenerate."]


@dataclass(frozen=True)
class LanguageModel(ModelConfig):
    """`model=lm`: a pretrained causal language model, by default with a LoRA adapter."""

    builder = "rlrun.domains.preference.text.policy:language_policy"
    exporter = "rlrun.domains.preference.text.inference:export_model"
    loader = "rlrun.domains.preference.text.inference:TrainedLanguageModel"
    needs = TEXT
    has_twin = False

    id: str = key("", "A causal language model: its name on the Hugging Face hub, or a folder.", path=True, folder=True)
    revision: str | None = key(None, "The hub's branch, tag or commit; null is `main`.")
    trust_remote_code: bool = key(False, "Run Python code that comes with the model.")
    dtype: str = key("float32", "Of the frozen weights; an adapter's are float32.", choices=("float32", "bfloat16"))
    lora_rank: int | None = key(
        8, "The adapter's rank; null trains all weights, beside a frozen copy.", low=1, high=4_096
    )
    lora_alpha: float = key(16.0, "The adapter's output is scaled by `lora_alpha` / `lora_rank`.", above=0)
    lora_targets: list[str] = key(
        [], "Names of the layers to adapt, or `[all-linear]`; empty is peft's choice for the architecture."
    )
    chat_template: bool | None = key(None, "Put prompts in the chat template; null does so if the model has one.")
    chat_template_kwargs: dict[str, Any] = key({}, "Variables for the chat template, such as `enable_thinking`.")
    chat_template_date: str | None = key(
        "2024-07-26",
        "What a chat template takes for today, so that tokens never depend on the day; null is the clock's.",
    )
    temperature: float = key(1.0, "Divides the logits of both the policy and the reference.", low=0.01, high=100)
    batch_size: int = key(64, "The most completions that go through the model at once.", low=1, high=65_536)

    @property
    def size_keys(self) -> str:
        """The pretrained model decides the size."""
        return f"model.id={self.id}"

    def check(self) -> None:
        """Refuse full training in bfloat16, and a date that is none."""
        if self.lora_rank is None and self.dtype != "float32":
            raise UsageError("Small updates vanish in bfloat16. With model.lora_rank=null, set model.dtype=float32.")
        try:
            self.today()
        except ValueError:
            raise UsageError(
                f"model.chat_template_date must be like 2025-01-31, not {self.chat_template_date!r}."
            ) from None

    def today(self) -> datetime | None:
        """`chat_template_date`, parsed."""
        return None if self.chat_template_date is None else datetime.fromisoformat(self.chat_template_date)

    def check_pairing(self, config: Sections) -> None:
        """Refuse a missing `id`, once the env is known to give text."""
        super().check_pairing(config)
        if not self.id:
            raise UsageError("model=lm needs model.id: a folder, or a name such as model.id=distilbert/distilgpt2.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """Keys that have no effect beside these, each with the reason."""
        yield from super().unused(config)
        yield "model.normalize_obs model.init_log_std", "with model=lm"
        if Path(self.id).is_dir():
            yield "model.revision", "with a folder as model.id"
        if self.lora_rank is None:
            yield "model.lora_alpha model.lora_targets", "with model.lora_rank=null"
