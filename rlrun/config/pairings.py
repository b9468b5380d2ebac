"""Choices from different sections that cannot work together, or work badly."""

from rlrun.config.schema import Config
from rlrun.config.sections.routing import ProblemEnv
from rlrun.errors import UsageError


def check_pairings(config: Config) -> None:
    env, model, algo = config.env, config.model, config.algo
    if algo.kind == "nash_md" and env.kind != "preference":
        raise UsageError(
            f"algo=nash_md learns from pairwise preferences, which env={env.name} does not give. "
            "Use env=preference, or algo=ppo, a2c or reinforce."
        )
    if algo.baseline in ("starts_mean", "greedy_rollout") and not isinstance(env, ProblemEnv):
        raise UsageError(
            f"algo.baseline={algo.baseline} solves one instance several times, which needs env=tsp, cvrp or "
            f"problem. With env={env.name}, use algo.baseline=critic, moving_average or none."
        )
    if algo.baseline == "starts_mean" and isinstance(env, ProblemEnv) and env.num_starts < 2:
        raise UsageError(
            "algo.baseline=starts_mean needs env.num_starts of at least 2. "
            "With one start, use algo.baseline=greedy_rollout, critic or moving_average."
        )
    if model.kind == "cnn" and env.kind in ("problem", "portfolio", "preference"):
        better = "graph_attn" if env.kind == "problem" else "mlp"
        raise UsageError(f"model=cnn needs images, which env={env.name} does not give. Use model={better}.")
    if model.kind == "graph_attn" and env.kind in ("portfolio", "preference"):
        raise UsageError(f"model=graph_attn needs a graph, which env={env.name} does not give. Use model=mlp.")


def pairing_hints(config: Config) -> list[str]:
    if config.env.kind == "problem" and config.model.kind == "mlp":
        return [f"The MLP trains on env={config.env.name}, but model=graph_attn is made for it and does far better."]
    if config.env.name == "lamps" and config.model.kind == "mlp":
        return ["The MLP trains on env=lamps, but model=cnn is made for frames."]
    if config.env.kind == "preference" and config.algo.kind != "nash_md":
        return [
            f"algo={config.algo.name} learns the best reply to a uniform opponent, which can be exploited. "
            "algo=nash_md learns the equilibrium."
        ]
    return []
