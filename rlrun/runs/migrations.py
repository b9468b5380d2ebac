"""Reading what earlier formats stored as the present one. Imports no torch."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.config.sections.model import OLD_ACTION_RANGE

FORMAT = 3  # docs/guide/runs.md describes each

# In format 1, only these problems had a distance bias, and not their subclasses.
_WITH_COORDINATES = ("rlrun.envs.routing.tsp:TSP", "rlrun.envs.routing.cvrp:CVRP")


def migrate_config(config: dict[str, Any], format: int, warnings: Sequence[Any] = ()) -> dict[str, Any]:
    """A stored config with the settings that its `format` implied. `warnings` are those of its run."""
    env, model, algo = (_section(config, name) for name in ("env", "model", "algo"))
    kind = env.get("kind")
    if format == 1:
        undeclared = model.get("kind") == "graph_attn" and model.get("coordinates") is None
        if undeclared and kind == "problem" and env.get("id") not in _WITH_COORDINATES:
            model["coordinates"] = 0
        if kind == "pettingzoo":
            env.setdefault("self_play", False)
    if format < 3:
        if isinstance(env.get("id"), str):
            env["id"] = env["id"].replace("rlrun.domains.routing.", "rlrun.envs.routing.")
        if kind == "problem" and env.get("instances"):
            env.setdefault("ignore", ["*"])
        if kind in ("preference", "text") and env.get("data"):
            env.setdefault("count", "count")
        if kind == "text":
            env.setdefault("validation", None)
            model.setdefault("chat_template_date", None)
        if kind in ("gym", "pettingzoo", "rllib"):
            env["score"] = env.get("score") or ("wrapped" if _may_have_wrappers(config, format, warnings) else None)
        if model.get("kind") == "graph_attn":
            model.setdefault("compare_nodes", False)
        model.setdefault("max_action_range", OLD_ACTION_RANGE)
        if model.setdefault("normalize_obs", False) or algo.get("baseline") == "central_critic":
            model.setdefault("normalize_epsilon", 1e-8)
        if algo.get("kind") in ("sac", "dqn", "custom"):
            algo.setdefault("normalize_returns", False)
        if kind not in ("problem", "preference", "text"):
            algo.setdefault("bootstrap_payoffs", True)
        if config.get("init_from"):
            config.setdefault("pretrain", {"protect": False})
    return config


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    """A damaged one is left for validation to refuse."""
    section = config.get(name)
    return section if isinstance(section, dict) else {}


def _may_have_wrappers(config: dict[str, Any], format: int, warnings: Sequence[Any]) -> bool:
    """Earlier runs reported their wrappers' return. One without any is like a new run, and stays in its group."""
    env = config["env"]
    if env.get("wrappers") or _section(_section(config, "eval"), "env").get("wrappers"):
        return True
    if format == 2 and env["kind"] == "gym":  # it looked inside factories
        return any(warning.get("code") == "score_changed" for warning in warnings)
    return ":" in str(env.get("id"))


def migrate_config_file(config: dict[str, Any], file: Path) -> dict[str, Any]:
    """A run's config.yaml as `--config` names it. The run.json beside it tells its format."""
    try:
        record = json.loads(file.with_name("run.json").read_bytes())
        return migrate_config(config, int(record["format"]), record.get("warnings", ()))
    except (OSError, ValueError, LookupError, TypeError):
        format = 2 if str(config["env"].get("id")).startswith("rlrun.domains.routing.") else FORMAT
    return migrate_config(config, format)


def migrate_checkpoint(checkpoint: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """`config` is the run's, since format 1 left to it what a checkpoint now says itself."""
    if checkpoint["format"] == 1:
        env = config["env"]
        declared = {"batched": env["kind"] == "problem", "coordinates": 2 * (env.get("id") in _WITH_COORDINATES)}
        for policy in checkpoint["policies"].values():
            policy |= declared
        for rank in checkpoint.get("ranks", ()):
            rank["rows"] = rank.pop("monitor")
            rank["callbacks"] = {"metrics": {}, "states": []}
            for learner in rank["learners"].values():
                learner["updaters"] = [(learner.pop("updates"), learner.pop("skipped"))]
                learner["algorithm"] = {"entries": _estimator_entries(("estimator",), learner.pop("estimator"))}
    if checkpoint["format"] < 3:
        for policy in checkpoint["policies"].values():
            policy["max_action_range"] = OLD_ACTION_RANGE
    if checkpoint["format"] < 3 and config["env"]["kind"] == "text":
        for rank in checkpoint.get("ranks", ()):
            _migrate_judge(rank["collector"]["judge"])
    return checkpoint


def _migrate_judge(state: dict[str, Any]) -> None:
    """A user's judge kept only its `state_dict`. A fitted one held its prompts, where it now holds their digests."""
    if "order_checked" in state:
        state["part"] = {"entries": [((), ("state", state.pop("own")))] if "own" in state else []}
    if basis := state.get("model", {}).get("basis"):
        basis["anchors"] = {
            hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:16]: points
            for prompt, points in basis["anchors"].items()
        }


def _estimator_entries(path: tuple[str, ...], state: dict[str, Any]) -> list[Any]:
    """An estimator's state as PartState holds it."""
    if "frozen" in state:
        return [(path, ("state", state))]
    inner = _estimator_entries((*path, "inner"), state.pop("inner")) if "inner" in state else []
    return inner + [((*path, name), ("data", value)) for name, value in state.items()]
