"""What `rlrun.load_policy` returns for a language model."""

from collections.abc import Mapping, Sequence

from rlrun.domains.preference.rows import Prompt
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.policy import LanguagePolicy
from rlrun.domains.preference.text.sampling import sample
from rlrun.envs.spec import SOLE_POLICY
from rlrun.errors import to_stderr
from rlrun.inference.saved import SavedRun
from rlrun.seeding import generator

Messages = Sequence[Mapping[str, str]]


class TrainedModel:
    """A run's language model and its reference. Each call draws fresh samples, from the run's `seed` on."""

    def __init__(self, saved: SavedRun) -> None:
        policy, env = saved.policies(device=saved.device)[SOLE_POLICY], saved.config.env
        assert isinstance(policy, LanguagePolicy) and isinstance(env, TextEnv)
        policy.mixed_precision = saved.config.trainer.precision == "bf16-mixed"
        self.policy, self._env = policy, env
        self._rng = generator(saved.config.seed, "generate")

    def generate(self, prompts: Sequence[str | Messages], samples: int = 1, reference: bool = False) -> list[list[str]]:
        """`samples` completions of each prompt, without the prompt. A prompt is a text or a list of messages."""
        if isinstance(prompts, str) or not prompts or samples < 1:
            raise ValueError("Give a list of one or more prompts, and ask for at least one sample.")
        codec, env = self.policy.codec, self._env
        room = codec.room(env.max_prompt_tokens, env.max_new_tokens)
        tokens, cut = codec.encode([_as_prompt(prompt) for prompt in prompts], room)
        if cut:
            to_stderr(f"Warning: {cut:,} of {len(prompts):,} prompts keep only their last {room:,} tokens.")
        repeated = [prompt for prompt in tokens for _ in range(samples)]
        completions = sample(self.policy, repeated, float(reference), False, env.max_new_tokens, self._rng)
        texts = completions.texts(self.policy, repeated)
        return [texts[start : start + samples] for start in range(0, len(texts), samples)]

    def act(self, obs: str | Messages) -> str:
        """One sampled completion of one prompt."""
        return self.generate([obs])[0][0]


def _as_prompt(prompt: str | Messages) -> Prompt:
    return Prompt(prompt) if isinstance(prompt, str) else Prompt.of([dict(message) for message in prompt])
