"""`rlrun --cfg` and `rlrun --info`: Hydra's flags that print the config, or where it comes from."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf

from rlrun.cli.common import print_json
from rlrun.cli.config_arguments import config_parser, drafter_for
from rlrun.compat.hydra_loader import hide_optuna_plugin
from rlrun.config.compose import Composed, finish
from rlrun.config.draft import Draft, as_usage_errors
from rlrun.config.secrets import find_secrets
from rlrun.config.trees import flatten, merged, select
from rlrun.errors import UsageError, did_you_mean, to_stderr

_ABOUT_CONFIG = ("searchpath", "defaults-tree", "defaults")
TOPICS = {"all": ("plugins", *_ABOUT_CONFIG), "config": _ABOUT_CONFIG, **{t: (t,) for t in ("plugins", *_ABOUT_CONFIG)}}


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = config_parser("", "Print the config, and stop.")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"], help="the run's keys, Hydra's or both")
    parser.add_argument("--package", "-p", metavar="KEY", help="print only this part of it")
    parser.add_argument("--resolve", action="store_true", help="replace each interpolation by its value")
    parser.add_argument("--info", "-i", choices=list(TOPICS), help="print what the config is composed from")
    args = parser.parse_intermixed_args(_with_topic(argv))
    if bool(args.cfg) == bool(args.info) or (args.info and (args.package or args.json)):
        parser.error("Give --cfg job, hydra or all, with --package and --resolve if you like; or else --info")
    hide_optuna_plugin()
    drafter = drafter_for(args)
    draft = drafter.draft(args.overrides)
    composed = finish(drafter, draft)
    for notice in composed.notices:
        to_stderr(notice)
    if args.info:
        with as_usage_errors():
            for topic in TOPICS[args.info]:
                print(drafter.files.info(topic, draft.lines, draft.folders), end="")
    if args.cfg or args.info in ("all", "config"):
        _print(_shown(composed, draft, args), args)
    return 0


def _with_topic(argv: Sequence[str]) -> list[str]:
    """A bare --info means all, even before an override."""
    following = [*argv[1:], "-"]
    bare = (
        name in ("--info", "-i") and (after[:1] == "-" or "=" in after)
        for name, after in zip(argv, following, strict=True)
    )
    return ["--info=all" if is_bare else name for name, is_bare in zip(argv, bare, strict=True)]


def _shown(composed: Composed, draft: Draft, args: argparse.Namespace) -> Any:
    """The job's config is always resolved, as the run would get it."""
    job = dataclasses.asdict(composed.config)
    shown = {} if args.cfg == "hydra" else dict(job)
    if args.cfg in ("hydra", "all"):
        hydra = draft.hydra
        if args.resolve:
            with draft.tree(merged(draft.values, job)) as tree:
                OmegaConf.resolve(tree.hydra)
                hydra = OmegaConf.to_container(tree.hydra)  # type: ignore[assignment]
        shown["hydra"] = hydra
    secrets = composed.secrets | find_secrets({"hydra": shown.get("hydra")}, {})
    shown = secrets.hide(shown)
    if args.package in (None, "_global_"):
        return shown
    known = {key.rsplit(".", depth)[0] for key in flatten(shown) for depth in range(key.count(".") + 1)}
    if args.package not in known:
        raise UsageError(f"--package {args.package} is not in this config.{did_you_mean(args.package, known)}")
    return select(shown, args.package)


def _print(shown: Any, args: argparse.Namespace) -> None:
    if args.json:
        print_json(shown if isinstance(shown, dict) else {args.package: shown})
    elif isinstance(shown, dict | list):
        print(f"# @package {args.package}\n" * bool(args.package) + OmegaConf.to_yaml(shown), end="")
    else:
        print("null" if shown is None else shown)
