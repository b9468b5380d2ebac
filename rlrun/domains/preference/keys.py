"""Keys of preference games and of Nash-MD."""

from collections.abc import Iterator
from dataclasses import dataclass

from rlrun.config.keys import Need, Sections, key
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.config.sections.env import EnvConfig
from rlrun.errors import UsageError


@dataclass(frozen=True)
class JudgedEnv(EnvConfig):
    """An env whose responses are compared in pairs, which is what Nash-MD needs."""

    default_algo = "nash_md"
    stepwise = False

    count: str | None = key(
        "auto", "The column of `data` that says how often a row's verdict was given; null counts each row once."
    )


@dataclass(frozen=True)
class PreferenceEnv(JudgedEnv):
    """`env=preference`: a game among the given responses to each prompt."""

    task = "rlrun.domains.preference.task:PreferenceTask"
    policy_builder = "rlrun.domains.preference.policy:prompt_policy"
    may_give = ()

    data: str | None = key(None, "A JSON Lines or CSV file of comparisons; null is a generated game.", path=True)
    smoothing: float = key(1.0, "Wins added to each side of every compared pair of `data`.", low=0)
    num_prompts: int = key(4, "Prompts of the generated game.", low=1, high=10_000_000)
    num_responses: int = key(3, "Responses to each prompt of the generated game.", low=3, high=10_000)
    game_seed: int = key(0, "Fixes the generated game, whatever the run's `seed`.", low=0)

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """Keys that have no effect beside these, each with the reason."""
        if self.data is None:
            yield "env.smoothing env.count", "without env.data"
        else:
            yield "env.num_prompts env.num_responses env.game_seed", "with env.data, which is the game"
        env = f"with env={self.name}"
        yield "algo.gamma algo.gae_lambda algo.whole_episodes algo.max_episode_steps", f"{env}, a game of one step"
        yield "eval.final_episodes eval.deterministic eval.max_episode_steps", f"{env}, which is evaluated exactly"
        yield "model.normalize_obs model.init_log_std", f"{env}, whose prompts and responses are only names"

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        """What a generated game takes."""
        if self.data is None:
            sizes = f"env.num_prompts={self.num_prompts:,} with env.num_responses={self.num_responses:,}"
            yield Need(f"A game of {sizes}", 8 * self.num_prompts * self.num_responses**2)

    def hints(self, config: Sections) -> list[str]:
        """Other algorithms than Nash-MD learn an exploitable policy."""
        if isinstance(config.algo, NashAlgo):
            return []
        return [
            f"algo={config.algo.name} learns the best response to a uniform opponent, which can be exploited. "
            "algo=nash_md learns the equilibrium."
        ]


@dataclass(frozen=True)
class NashAlgo(PolicyGradientAlgo):
    """`algo=nash_md`: policy gradients against a mixture of the policy and its reference."""

    mixture: float = key(
        0.125, "The reference's weight in the opponent: 0 is self-play, 1 the reference alone.", low=0, high=1
    )
    kl_coef: float = key(0.05, "Weight of the KL penalty towards the reference.", low=0)
    reference: str = key("uniform", "`uniform`, `wins` or a file with prompt, response and probability.", path=True)
    exploration: float = key(0.5, "Share of responses drawn uniformly; importance weights undo it.", low=0, high=1)

    def check(self) -> None:
        """Refuse baselines and return scaling, since preferences bring their own."""
        super().check()
        if self.baseline != "none":
            raise UsageError(f"algo.baseline={self.baseline} does not apply to preferences, which have their own.")
        if self.normalize_returns:
            raise UsageError("algo.normalize_returns does not apply to preferences, which lie in [0, 1].")

    def check_pairing(self, config: Sections) -> None:
        """Refuse an env that gives no preferences."""
        if not isinstance(config.env, JudgedEnv):
            raise UsageError(
                f"algo=nash_md learns from pairwise preferences, which env={config.env.name} does not give. "
                "Use env=preference or text, or algo=ppo, a2c or reinforce."
            )
