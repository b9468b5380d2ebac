"""A pretrained causal language model as a policy over tokens, together with its reference."""

import contextlib
import copy
import functools
import inspect
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

from rlrun.domains.preference.text.keys import LanguageModel
from rlrun.domains.preference.text.pretrained import ModelSource, fingerprint_of, quietly
from rlrun.domains.preference.text.tokens import PAD, TextCodec
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, require, to_stderr
from rlrun.models.policy import CHUNK_ELEMENTS, Decision, Policy, Tensors
from rlrun.runs.checkpoints import SUPERVISED

PROMPT = "obs.prompt"
PREVIOUS = "obs.previous"
ALL_LINEAR = "all-linear"
ADAPTER = "default"  # as peft names it
NO_ADAPTER = "__base__"
CAUSAL = "a causal language model"
TRIAL_PADDING = 4
FULL_COPIES = 5  # the weights, the reference, gradients, a momentum, and the guard's last good weights
# What one backward pass may hold: tokens, with those of the prompts, and on a GPU logits, 256 MB for each copy.
BACKWARD_TOKENS = 2_048
GPU_LOGITS = 64_000_000


def model_source(model: LanguageModel) -> ModelSource:
    """Where the pretrained model of `model=lm` comes from."""
    return ModelSource(model.id, "model.id", model.trust_remote_code, model.revision)


def text_spec(vocabulary: int) -> PolicySpec:
    """A decision picks a token. It sees the prompt, of any length, and the token before it, or PAD at the start."""
    token = spaces.Discrete(vocabulary + 1, start=PAD)
    return PolicySpec(spaces.Dict(prompt=token, previous=token), spaces.Discrete(vocabulary))


class LanguagePolicy(Policy):
    """The reference is the model as it was loaded, or else the `supervised` one. `state_dict` holds what was trained.

    With LoRA, the model as it was loaded is the same network with its adapter off.
    """

    static_leaves = (PROMPT,)
    fingerprint: Tensor  # of the pretrained weights, which a checkpoint leaves out
    supervised: Any  # a copy of the network after supervised fine-tuning, if it had that

    def __init__(self, spec: PolicySpec, pretrained: Any, codec: TextCodec, model: LanguageModel) -> None:
        fingerprint = torch.tensor(list(fingerprint_of(pretrained)), dtype=torch.uint8)
        takes = set(inspect.signature(pretrained.forward).parameters)
        frozen = copy.deepcopy(pretrained) if model.lora_rank is None else None
        network = pretrained.requires_grad_(True) if model.lora_rank is None else _with_adapter(pretrained, model)
        super().__init__(spec, network, init_log_std=0.0, normalized={})
        self.frozen = frozen
        self.register_module("supervised", None)
        self.codec = codec
        self.temperature = model.temperature
        self.batch_size = model.batch_size
        self._takes = takes
        self._cache_name = "cache" if "cache" in takes else "past_key_values"  # transformers has renamed it
        self.register_buffer("fingerprint", fingerprint)
        self.left_pads = True  # on trial
        self.left_pads = self._can_left_pad()
        # Writing a token costs little more than reading the weights once, however many rows there are.
        self._switches_rows = frozen is None and self._can_share_passes()
        self.caches = self._can_cache()
        self._kept = {"fingerprint", *(name for name, weight in self.named_parameters() if weight.requires_grad)}
        self.register_state_dict_post_hook(_drop_pretrained)
        self.register_load_state_dict_pre_hook(_check_pretrained)
        self.register_load_state_dict_pre_hook(_match_supervised)
        self.register_load_state_dict_post_hook(_forgive_pretrained)

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.fingerprint.device

    @property
    def shares_passes(self) -> bool:
        """Whether rows of the policy and of the reference can go through the network together."""
        return self._switches_rows and self.supervised is None

    def become_reference(self) -> None:
        """Make the present weights the reference. It shares those that are not trained."""
        fixed = (weight for weight in self.network.parameters() if not weight.requires_grad)
        self.supervised = copy.deepcopy(self.network, {id(weight): weight for weight in fixed}).requires_grad_(False)

    @contextlib.contextmanager
    def without_supervised(self) -> Iterator[None]:
        """Within it, the reference is the model as it was loaded."""
        supervised = self.supervised
        self.supervised = None
        try:
            yield
        finally:
            self.supervised = supervised

    def is_stored(self, name: str) -> bool:
        """Whether a checkpoint holds this weight or buffer."""
        return re.sub(f"^{re.escape(SUPERVISED)}", "network.", name) in self._kept

    def logits(
        self, tokens: Tensor, last: int, reference: Sequence[bool] = (), cache: Any = None, caching: bool = False
    ) -> tuple[Tensor, Any]:
        """The logits [B, last, V] that follow each of the `last` columns of `tokens` [B, L], and the key-value cache.

        Only a policy that `left_pads` may be given padding before a row's tokens.
        `reference` marks the reference's rows: all or none, unless the policy `shares_passes`.
        A `cache`, which a call with `caching` gave, holds all columns but the last.
        """
        real = tokens != PAD
        fresh = slice(None) if cache is None else slice(-1, None)
        inputs = {"input_ids": tokens.clamp(min=0)[:, fresh], "attention_mask": real.long(), "use_cache": caching}
        optional = {
            self._cache_name: cache,
            "logits_to_keep": last,  # the vocabulary's layer is half of a small model's work
        }
        if self.left_pads:
            optional["position_ids"] = (real.cumsum(1) - 1).clamp(min=0)[:, fresh]
        with self._network(reference) as network, self.autocast(tokens):
            outputs = network(**inputs, **{name: value for name, value in optional.items() if name in self._takes})
        logits = outputs.logits[:, -last:].float()
        cache = getattr(outputs, self._cache_name, None) if caching else None
        return logits if self.temperature == 1 else logits / self.temperature, cache

    def encode(self, static: Tensors) -> Tensors:
        """The prompts stay tokens, since an update reads them together with their completions."""
        return static

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """All Q decisions of each completion in one pass: `obs` [B, Q] holds its tokens, one place late."""
        prompts = memory[PROMPT]
        previous = obs[PREVIOUS]
        longest = int((prompts != PAD).sum(1).max())
        tokens = torch.cat([prompts[:, -longest:], previous[:, 1:]], 1)
        return Decision(self.head(self._padded_logits(tokens, previous.shape[1]), mask), None)

    def backward_passes(self, instances: int, decisions: int, static: Mapping[str, np.ndarray]) -> int:
        """Enough parts to bound the logits, the tokens and the completions of each."""
        logits = instances * decisions * self.spec.actions.num_choices
        tokens = instances * (static[PROMPT].shape[1] + decisions)
        most_logits = CHUNK_ELEMENTS if self.device.type == "cpu" else GPU_LOGITS
        return math.ceil(max(logits / most_logits, tokens / BACKWARD_TOKENS, instances / self.batch_size))

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """The token that follows each prompt [B, L]."""
        return Decision(self.head(self._padded_logits(obs[PROMPT], 1)[:, 0], mask), None)

    @torch.no_grad()
    def merge(self) -> Any:
        """The model with its adapter added to its weights. The policy is of no use afterwards.

        It is in float32, since most of what an adapter has learnt would vanish in the rounding of bfloat16.
        """
        network: Any = self.network.float()
        tokens = self._trial_tokens()
        adapted = network(input_ids=tokens).logits
        ends = (network.get_input_embeddings(), network.get_output_embeddings())
        if any(hasattr(layer, "base_layer") for layer in ends):
            # Where the two share their weights, the adapter of one must not reach the other.
            head = getattr(ends[1], "base_layer", ends[1])
            head.weight = torch.nn.Parameter(head.weight.clone())
        merged = network.merge_and_unload()
        if not _agree(merged(input_ids=tokens).logits, adapted, merged):
            raise UsageError(f"Merging the adapter changes what {self.codec.source} predicts. Leave out --merge.")
        return merged

    def _padded_logits(self, tokens: Tensor, last: int) -> Tensor:
        """The policy's logits. A model that padding would disturb takes one pass for each length of prompt."""
        if self.left_pads:
            return self.logits(tokens, last)[0]
        starts = (tokens != PAD).long().argmax(1)
        parts = [self.logits(tokens[starts == start, start:], last)[0] for start in starts.unique().tolist()]
        return torch.cat(parts)[starts.argsort(stable=True).argsort()]

    @contextlib.contextmanager
    def _network(self, reference: Sequence[bool]) -> Iterator[Any]:
        network: Any = self.network
        if not any(reference):
            yield network
        elif self.supervised is not None:
            yield self.supervised
        elif self.frozen is not None:
            yield self.frozen
        elif all(reference):
            with network.disable_adapter():
                yield network
        else:
            yield functools.partial(network, adapter_names=[NO_ADAPTER if row else ADAPTER for row in reference])

    def _trial_tokens(self) -> Tensor:
        """[2, 3], from the middle of the vocabulary, where no token is special."""
        return (self.codec.vocabulary // 2 + torch.tensor([[0, 1, 2], [2, 0, 1]])) % self.codec.vocabulary

    @torch.no_grad()
    def _can_left_pad(self) -> bool:
        """Whether padding leaves the logits as they are. RWKV ignores the mask, and BART counts positions itself."""
        tokens = self._trial_tokens()
        try:
            padded = self.logits(F.pad(tokens, (TRIAL_PADDING, 0), value=PAD), tokens.shape[1])[0]
        except Exception:  # a model's own code may raise anything
            return False
        plain = self.network(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
        return _agree(padded, plain.float() / self.temperature, self.network)

    @torch.no_grad()
    def _can_share_passes(self) -> bool:
        """peft can turn the adapter off for single rows, except in layers that see a batch as one list of tokens."""
        # A failed pass leaves peft's hooks on every layer, so a copy that shares the weights is tried.
        weights = {id(tensor): tensor for tensor in (*self.network.parameters(), *self.network.buffers())}
        try:
            trial = copy.deepcopy(self.network, weights)
            trial(input_ids=self._trial_tokens(), use_cache=False, adapter_names=[ADAPTER, NO_ADAPTER])
        except Exception:  # as above
            return False
        return True

    @torch.no_grad()
    def _can_cache(self) -> bool:
        """Whether a cache gives the same logits. That of a recurrent model has other rules for padding."""
        tokens = self._trial_tokens()
        if self.left_pads:
            tokens[0, 0] = PAD
        try:
            cache = self.logits(tokens[:, :2], 1, caching=True)[1]
            cache.reorder_cache(torch.tensor([1, 0]))
            cached = self.logits(tokens.flip(0), 1, cache=cache, caching=True)[0]
        except Exception:  # as above
            return False
        return _agree(cached.flip(0), self.logits(tokens, 1)[0], self.network)


def language_policy(model: LanguageModel, spec: PolicySpec, critic: bool) -> LanguagePolicy:
    """Load the pretrained model, check that it is causal, and add its adapter."""
    source = model_source(model)
    copies = FULL_COPIES if model.lora_rank is None else 1
    pretrained = source.model("AutoModelForCausalLM", CAUSAL, getattr(torch, model.dtype), copies)
    if (head := pretrained.get_output_embeddings()) is not None:
        # Given a slice of the last places, torch would multiply row by row, at several times the cost.
        head.register_forward_pre_hook(lambda _, inputs: tuple(states.contiguous() for states in inputs))
    _check_causal(pretrained, source)
    with quietly():
        policy = LanguagePolicy(spec, pretrained, TextCodec(source, pretrained, model), model)
    if not policy.caches:
        to_stderr(f"{source} has no key-value cache that rlrun can use, so it samples more slowly.")
    return policy


@torch.no_grad()
def _check_causal(pretrained: Any, source: ModelSource) -> None:
    """transformers also loads BERT and its like as causal models, though each of their tokens sees the later ones."""
    tokens = torch.tensor([[1, 0], [1, 2]]).clamp(max=pretrained.get_input_embeddings().weight.shape[0] - 1)
    with source.loading():
        first, second = pretrained(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits[:, 0].float()
    if not _agree(first, second, pretrained):
        raise UsageError(f"{source} is not {CAUSAL}: what it predicts depends on the tokens that come after.")


def _agree(first: Tensor, second: Tensor, network: Any) -> bool:
    """Up to rounding. NaN is left to the guards, which name its layer."""
    return not (first - second).abs().max() > max(1e-4, 8 * torch.finfo(network.dtype).eps) * first.abs().max()


def _with_adapter(pretrained: Any, model: LanguageModel) -> Any:
    peft = require("peft", "text", "A LoRA adapter")
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(pretrained.config.model_type)
    targets = model.lora_targets or usual or [ALL_LINEAR]
    layers = [name for name, layer in pretrained.named_modules() if getattr(getattr(layer, "weight", 0), "ndim", 0) > 1]
    for target in model.lora_targets if targets != [ALL_LINEAR] else ():
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise UsageError(f"model.lora_targets names {target}, but the layers of {model.id} are {known}.")
    settings = peft.LoraConfig(
        r=model.lora_rank,
        lora_alpha=model.lora_alpha,
        target_modules=ALL_LINEAR if targets == [ALL_LINEAR] else targets,
        task_type="CAUSAL_LM",
        revision=model.revision,
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # that it has set fan_in_fan_out for GPT-2's layers
            return peft.get_peft_model(pretrained, settings)
    except ValueError as error:
        raise UsageError(f"peft cannot adapt {model.id}: {str(error)[:200]} Set model.lora_targets.") from error


def _drop_pretrained(policy: LanguagePolicy, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in [name for name in state if name.startswith(prefix) and not policy.is_stored(name[len(prefix) :])]:
        del state[name]


def _check_pretrained(policy: LanguagePolicy, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if state[f"{prefix}fingerprint"].tolist() != policy.fingerprint.tolist():
        raise UsageError(
            f"{policy.codec.source} has other weights than the model that this checkpoint was trained from. "
            "Name that model; if it has changed on the hub, also its model.revision."
        )


def _match_supervised(policy: LanguagePolicy, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Stored weights bring their own reference, also to a run that starts from them."""
    policy.supervised = None
    if any(name.startswith(prefix + SUPERVISED) for name in state):
        policy.become_reference()


def _forgive_pretrained(policy: LanguagePolicy, keys: Any) -> None:
    keys.missing_keys[:] = [name for name in keys.missing_keys if policy.is_stored(name)]
