"""Keys of batched tensor problems, such as TSP and CVRP."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Need, Sections, key
from rlrun.config.sections.env import EnvConfig
from rlrun.errors import UsageError

DECODE_MODES = ("greedy", "sample", "multistart", "augment")


@dataclass(frozen=True)
class ProblemEnv(EnvConfig):
    """A batched tensor problem, such as TSP."""

    task = "rlrun.training.tasks.problem:ProblemTask"
    stepwise = False
    decodes = True
    may_give = ("a graph",)
    suited_model = "graph_attn"

    id: str = key("", "The problem's class, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Further arguments for the problem.")
    num_nodes: int | list[int] = key(
        20,
        "Nodes per instance, without a depot. `[10,20]` draws each iteration's size from that range.",
        low=2,
        high=20_000,
    )
    instances: str | None = key(
        None, "A file or a folder of your own instances, to use instead of random ones.", path=True, folder=True
    )
    ignore: list[Any] = key(
        [], "Columns or TSPLIB keys of `instances` that the routes need not obey. `*` is all unused."
    )
    held_out: float = key(0.2, "The share of `instances` that is kept for evaluation.", above=0, below=1)
    num_starts: int = key(10, "Solutions sampled per instance.", low=1, high=20_000)
    forced_starts: bool = key(True, "Each of them begins at another node. If false, the first choice is learned too.")
    decode: str = key("greedy", "How evaluation builds solutions.", choices=DECODE_MODES)

    @property
    def sizes(self) -> range:
        """The numbers of nodes that training draws from."""
        ends = self.num_nodes if isinstance(self.num_nodes, list) else [self.num_nodes]
        return range(ends[0], ends[-1] + 1)

    def check_pairing(self, config: Sections) -> None:
        if len(self.sizes) > 1 and not config.model.any_size:
            raise UsageError(
                f"model={config.model.name} fits one size, so env.num_nodes={self.num_nodes} needs model=graph_attn."
            )

    def check(self) -> None:
        if isinstance(self.num_nodes, list) and (len(self.num_nodes) != 2 or not self.sizes):
            raise UsageError(
                f"env.num_nodes must be one size, or the least and the greatest as in [10,20], not {self.num_nodes}."
            )
        if not self.id:
            raise UsageError("env=problem needs env.id, such as env.id=./file.py:Name.")

    def hints(self, config: Sections) -> list[str]:
        hint = f"The MLP trains on env={self.name}, but model=graph_attn is made for it and does far better."
        return [hint] if config.model.kind == "mlp" else []

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        env = f"with env={self.name}"
        yield "algo.rollout_steps", f"{env}, where an iteration solves env.num_envs instances"
        yield "algo.whole_episodes algo.max_episode_steps eval.max_episode_steps", f"{env}, whose solutions are whole"
        yield "eval.deterministic", f"{env}, where env.decode says how evaluation chooses"
        yield "model.init_log_std", f"{env}, whose actions are choices"
        if self.num_starts == 1:
            yield "env.forced_starts", "with env.num_starts=1"
        if self.instances:
            yield "env.num_nodes", "with env.instances, whose files have their own sizes"
        else:
            yield "env.held_out env.ignore", "without env.instances"

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        nodes = self.sizes[-1]
        starts = min(self.num_starts, self.sizes[-1])
        sizes = f"env.num_envs={self.num_envs:,} × env.num_starts={starts:,} solutions of env.num_nodes={nodes:,}"
        # Each of a solution's decisions keeps a mask over the nodes, once as it comes and once stacked.
        yield Need(f"A rollout of {sizes}", self.num_envs * starts * nodes * (2 * nodes + 32))
        # An update scores one instance's decisions at once, and keeps the scores for the backward pass.
        yield Need(
            f"An update on env.num_starts={starts:,} solutions of env.num_nodes={nodes:,}", 16 * starts * nodes**2
        )
