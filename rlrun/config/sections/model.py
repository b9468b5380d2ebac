"""Keys of the policies."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from rlrun.config.keys import Need, Option, Sections, key
from rlrun.config.sections.pretrain import WARM_LOG_STD
from rlrun.errors import UsageError

MAX_ACTION_RANGE = 1e15  # wider bounds, such as the largest float32, stand for none
OLD_ACTION_RANGE = 1e4  # of formats 1 and 2
NORMALIZE_OBS = "Standardise each feature of Box observations, except bytes, by running statistics."

INIT_LOG_STD = -0.5


@dataclass(frozen=True)
class ModelConfig(Option):
    """Keys that all models share, and what the core must know of one before torch is imported."""

    # A `module:function` that takes this section, a PolicySpec and whether a critic is wanted, and gives a Policy.
    builder: ClassVar[str] = "rlrun.training.assembly.policies:flat_policy"
    # For that builder: a `module:function` with the same arguments, which gives the policy's network.
    network_builder: ClassVar[str]
    # A `module:function` that takes this section and a PolicySpec, and gives the layers of a Q-network, as SAC needs.
    q_builder: ClassVar[str | None] = None
    has_q_kernels: ClassVar[bool] = False  # SAC's and DQN's compiled kernels cover its networks
    is_users: ClassVar[bool] = False  # the user wrote it, so the experiments on the model apply
    may_share_layers: ClassVar[bool] = True  # between the actor and the critic
    # A `module:function` that writes a SavedRun for `rlrun export`, as the ONNX one does.
    exporter: ClassVar[str] = "rlrun.inference.export:export"
    loader: ClassVar[str | None] = None  # a `module:Name` that turns a SavedRun into what `load_policy` returns
    has_twin: ClassVar[bool] = True  # there is room for the second copy that the checks before training work on
    needs: ClassVar[str | None] = None  # what the observations must hold, as in EnvConfig.may_give
    any_size: ClassVar[bool] = False  # its weights fit any number of nodes
    takes_memory: ClassVar[bool] = False  # model.memory can give it one
    memory_advice: ClassVar[str] = "Use one of those, or model.memory=none."

    normalize_obs: bool = key(False, NORMALIZE_OBS)
    normalize_epsilon: float | None = key(
        None, "Added to each feature's variance, which makes its unit matter. Formats 1 and 2 had 1e-8.", above=0
    )
    init_log_std: float = key(
        INIT_LOG_STD, "First log standard deviation of Box actions, whose bounds count as -1 and 1.", low=-5, high=2
    )
    max_action_range: float = key(
        MAX_ACTION_RANGE,
        "Bounds of a Box action that lie further apart count as none.",
        above=0,
    )
    memory: str = key(
        "none",
        "A [recurrent layer](../guide/models.md#recurrent-policies), for `mlp` and `cnn`.",
        choices=("none", "lstm", "gru"),
    )
    memory_size: int = key(64, "That layer's width.", low=1, high=100_000)
    sequence_length: int = key(
        64, "With memory, the most steps through which a gradient flows back.", low=1, high=10_000_000
    )

    @property
    def has_memory(self) -> bool:
        """Whether the policy is recurrent."""
        return self.memory != "none"

    @property
    def is_small(self) -> bool:
        """Whether it runs fastest on one CPU thread, where a GPU or more threads only add latency."""
        return False

    @property
    def kernel_obstacle(self) -> str | None:
        """What of this model the compiled kernels do not cover, if anything."""
        return f"model={self.name}, only model=mlp, model=cnn and model=custom"

    @property
    def prefers_torch(self) -> bool:
        """Whether it gains more from torch's threads than from the kernels, which use one."""
        return False

    @property
    def central_critic_layers(self) -> tuple[list[int], str]:
        """The widths and the activation of a central critic beside this model."""
        return [64, 64], "tanh"

    @property
    def size_keys(self) -> str:
        """The keys that decide the network's size, with their values."""
        return f"model={self.name}"

    def least_weights(self, inputs: int) -> int:
        """A lower bound, for observations of `inputs` numbers."""
        return 0

    def shape_of(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that `init_from` takes over from its source's `model` section, so that the weights fit."""
        return {}

    def check_pairing(self, config: Sections) -> None:
        env = config.env
        if self.needs and self.needs not in env.may_give:
            raise UsageError(
                f"model={self.kind} needs {self.needs}, which env={env.name} does not give. "
                f"Use model={env.suited_model}."
            )
        if self.has_memory and not self.takes_memory:
            raise UsageError(
                f"model.memory={self.memory} is for model=mlp and model=cnn, not model={self.name}. "
                + self.memory_advice
            )
        if self.has_memory:
            self.check_memory_pairing(config, f"model.memory={self.memory}")

    def check_memory_pairing(self, config: Sections, what: str) -> None:
        """Refuse an env or an algorithm that cannot train the recurrent model `what`."""
        if not config.env.stepwise:
            raise UsageError(
                f"Each observation of env={config.env.name} holds its whole state, so {what} has nothing to "
                "remember. Use a model without memory; memory is for envs that are stepped, such as env=gym."
            )
        if not config.algo.takes_memory:
            raise UsageError(
                f"algo={config.algo.name} replays single steps, and {what} learns from sequences. Use algo=ppo, a2c "
                "or reinforce; or drop the memory and add FrameStackObservation to env.wrappers."
            )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if not (self.normalize_obs or getattr(config.algo, "state_source", None)):
            yield "model.normalize_epsilon", "with model.normalize_obs=false"
        if not self.has_memory:
            yield "model.memory_size model.sequence_length", "without model.memory"

    def unused_on(self, box_observations: bool, box_actions: bool) -> Iterator[str]:
        """A notice for each key that is set for a kind of space which the env turns out not to have."""
        if self.normalize_obs and not type(self).normalize_obs and not box_observations:
            yield "model.normalize_obs has no effect, since this env's observations are images or discrete."
        if self.init_log_std not in (0, INIT_LOG_STD, WARM_LOG_STD) and not box_actions:
            yield "model.init_log_std has no effect, since this env's actions are discrete."

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        if self.has_memory:
            width = self.memory_size
            steps = config.env.num_envs * config.algo.rollout_length
            # Three gates or more, with gradients and momenta; and a state for each step of a rollout.
            yield Need(f"A recurrent layer of model.memory_size={width:,}", 36 * width**2 + 4 * width * steps)


@dataclass(frozen=True)
class MlpModel(ModelConfig):
    """A multi-layer perceptron."""

    network_builder = "rlrun.training.assembly.networks:mlp"
    q_builder = "rlrun.training.assembly.networks:mlp_q_layers"
    has_q_kernels = True
    kernel_obstacle = None
    may_share_layers = False
    takes_memory = True

    normalize_obs: bool = key(True, NORMALIZE_OBS)
    hidden_sizes: list[int] = key(
        [64, 64], "Layer widths of the actor, and of the separate critic.", low=1, high=100_000
    )
    activation: str = key("tanh", "The hidden layers' activation.", choices=("tanh", "relu"))

    @property
    def central_critic_layers(self) -> tuple[list[int], str]:
        """Its own."""
        return self.hidden_sizes, self.activation

    @property
    def is_small(self) -> bool:
        return max([*self.hidden_sizes, self.memory_size * self.has_memory]) <= 256

    @property
    def prefers_torch(self) -> bool:
        return not self.is_small

    @property
    def size_keys(self) -> str:
        return f"model.hidden_sizes={self.hidden_sizes}"

    def least_weights(self, inputs: int) -> int:
        return _between([inputs, *[self.memory_size] * self.has_memory, *self.hidden_sizes])

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield from super().unused(config)
        if not self.hidden_sizes:
            yield "model.activation", "with model.hidden_sizes=[]"


@dataclass(frozen=True)
class CnnModel(ModelConfig):
    """A convolutional network for images."""

    network_builder = "rlrun.training.assembly.networks:cnn"
    q_builder = "rlrun.training.assembly.networks:cnn_q_layers"
    needs = "images"
    takes_memory = True

    normalize_obs: bool = key(True, NORMALIZE_OBS)
    channels: list[int] = key([16, 32, 32], "Channels of each convolution.", low=1, high=10_000)
    hidden_sizes: list[int] = key([256], "Widths of the layers after the convolutions.", low=1, high=100_000)

    @property
    def kernel_obstacle(self) -> str | None:
        return "model=cnn with a memory" if self.has_memory else None

    @property
    def size_keys(self) -> str:
        return f"model.channels={self.channels} and model.hidden_sizes={self.hidden_sizes}"

    def least_weights(self, inputs: int) -> int:
        return 9 * _between(self.channels) + _between([*self.channels[-1:], *self.hidden_sizes])


@dataclass(frozen=True)
class GraphModel(ModelConfig):
    """An attention encoder and decoder over the nodes of a graph."""

    builder = "rlrun.training.assembly.policies:graph_policy"
    needs = "a graph"
    any_size = True

    normalize_obs: bool = key(True, NORMALIZE_OBS)
    embed_dim: int = key(32, "Width of the node embeddings.", low=1, high=16_384)
    num_layers: int = key(2, "Self-attention layers in the encoder.", low=1, high=1_000)
    num_heads: int = key(4, "Attention heads; must divide `embed_dim`.", low=1, high=1_024)
    feedforward_dim: int | None = key(
        None, "Width of the feed-forward layers; null is 2 × `embed_dim`.", low=1, high=100_000
    )
    logit_clip: float = key(10.0, "Logits are squashed into ± this value.", above=0)
    norm: str = key(
        "auto",
        "The encoder's normalisation; `auto` is `instance` for batched problems without edges, and `layer` otherwise.",
        choices=("auto", "instance", "layer"),
    )
    coordinates: int | None = key(
        None,
        "How many of the first node features are a position, so that attention can weigh distances; "
        "null is what the problem declares, 2 for TSP, CVRP and orienteering, and otherwise 0.",
        low=0,
        high=1_000,
    )
    compare_nodes: bool = key(
        True, "The pointer also reads each node's features, and their differences from those of `current` and `first`."
    )

    @property
    def size_keys(self) -> str:
        inner = f", model.feedforward_dim={self.feedforward_dim}" * bool(self.feedforward_dim)
        return f"model.embed_dim={self.embed_dim}{inner} and model.num_layers={self.num_layers}"

    def least_weights(self, inputs: int) -> int:
        width = self.embed_dim
        inner = self.feedforward_dim or 2 * self.embed_dim
        return self.num_layers * width * (4 * width + 2 * inner)

    def shape_of(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        # Formats 1 and 2 have neither of these keys, and did not standardise edges.
        old = {"compare_nodes": False, "normalize_epsilon": 1e-8 if stored["normalize_obs"] else None}
        sizes = {name: int(stored[name]) for name in ("embed_dim", "num_layers", "num_heads")}
        return sizes | {name: stored.get(name, value) for name, value in old.items()}

    def check(self) -> None:
        if self.embed_dim % self.num_heads:
            fits = [str(n) for n in range(1, 17) if self.embed_dim % n == 0]
            raise UsageError(
                f"model.num_heads={self.num_heads} must divide model.embed_dim={self.embed_dim}: "
                f"{', '.join(fits)} would."
            )


@dataclass(frozen=True)
class CustomModel(ModelConfig):
    """The user's own `nn.Module`."""

    network_builder = "rlrun.training.assembly.networks:custom"
    q_builder = "rlrun.training.assembly.networks:custom_q_layers"
    is_users = True
    kernel_obstacle = None
    memory_advice = (
        "Give your module a `memory_size` and a forward(obs, memory) instead, as docs/guide/models.md shows."
    )

    id: str = key("", "Your nn.Module, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Arguments after the observation and action spaces.")
    q_network: Any = key(None, "A [part](../guide/models.md#your-own-model) that gives SAC its critics.", path=True)

    def check(self) -> None:
        if not self.id:
            raise UsageError("model=custom needs model.id, such as model.id=./file.py:Name.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield "model.memory_size", "with model=custom, whose module has a `memory_size` of its own"
        if config.algo.kind == "policy_gradient":
            yield "model.q_network", f"with algo={config.algo.name}, which learns no action values"


def _between(widths: list[int]) -> int:
    return sum(before * after for before, after in itertools.pairwise(widths))
