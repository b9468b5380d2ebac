"""`rlrun solve RUN FILE...`."""

import contextlib
import copy
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlrun.cli.common import Parser, add_checkpoint_flag, add_code_flag, print_json, stdout_to_stderr
from rlrun.config.schema import Config
from rlrun.config.sections.problem import DECODE_MODES, ProblemEnv
from rlrun.config.user_code import load_object
from rlrun.errors import UsageError, to_stderr
from rlrun.runs.code import CodeSource
from rlrun.runs.folder import RunFolder
from rlrun.runs.stored import stored_config
from rlrun.tables import printable

if TYPE_CHECKING:
    from rlrun.envs.routing.instance import Instance

# Known by name, so that a bad file is refused before torch is imported. A subclass inherits its `file_kind`.
BUILT_IN = {
    "rlrun.envs.routing.tsp:TSP": "tsp",
    "rlrun.envs.routing.cvrp:CVRP": "cvrp",
    "rlrun.envs.routing.atsp:ATSP": "atsp",
}
RECIPES = {"tsp": "experiment=quick_tsp20", "atsp": "env=atsp", "cvrp": "experiment=quick_cvrp20"}


def main(argv: list[str]) -> int:
    """Read every file, then solve each and print it. Returns the exit code."""
    parser = Parser("solve", "Solve TSPLIB, CVRPLIB or CSV files of up to 5,000 nodes with a routing run.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="or trainer.accelerator=cpu|gpu")
    parser.add_argument("--decode", choices=DECODE_MODES, default="augment", help="default: augment")
    parser.add_argument("--polish", action="store_true", help="improve the best solutions by local search")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a .tour or .sol file, the stops and a picture")
    parser.add_argument(
        "--decimal", choices=("auto", "point", "comma"), default="auto", help="a CSV's decimal mark; settles 1.200"
    )
    parser.add_argument("--capacity", type=float, metavar="LOAD", help="of a vehicle, for a CSV with demands")
    parser.add_argument(
        "--ignore",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",")],
        default=[],
        metavar="NAMES",
        help="columns or TSPLIB keys that the routes need not obey, as in opens,closes",
    )
    add_checkpoint_flag(parser)
    add_code_flag(parser)
    args = parser.parse_intermixed_args(argv)
    overrides = [str(word) for word in args.files if str(word).startswith("trainer.accelerator=")]
    args.files = [file for file in args.files if str(file) not in overrides]
    if not args.files:
        raise UsageError("solve needs at least one FILE.")
    if args.capacity is not None and not 0 < args.capacity < math.inf:
        raise UsageError(f"--capacity must be a finite number above 0, not {args.capacity:g}.")
    # Every file is judged before any is solved.
    folder = RunFolder.open(args.run)
    config = stored_config(folder, (), lambda _: None, needs=("env",))
    with CodeSource.of_run(folder, args.code).snapshot(config).in_use():
        instances = _read_all(args.files, config, args.run, args.decimal, args.capacity, args.ignore)
    results = []
    with stdout_to_stderr(args.json), contextlib.ExitStack() as stack:
        from rlrun.domains.routing.checker import InvalidSolution
        from rlrun.domains.routing.output import OutFolder, as_dict, as_text
        from rlrun.domains.routing.solve import solve
        from rlrun.training.saved import SavedRun

        saved = SavedRun(args.run, args.checkpoint, overrides, code=args.code)
        stack.enter_context(saved.code.in_use())
        (policy,) = saved.policies(device=saved.device).values()
        assert isinstance(config.env, ProblemEnv)
        problem_of = functools.partial(load_object(config.env.id, "env.id"), **config.env.kwargs)
        out = OutFolder(args.out.expanduser()) if args.out else None
        for file, original in zip(args.files, instances, strict=True):
            instance = copy.copy(original)  # so that its distance matrix is freed before the next one's
            try:
                solved = solve(policy, problem_of, instance, args.decode, args.polish)
            except InvalidSolution as error:
                to_stderr(f"Error: the solution for {file} failed its check: {error}. This is a bug in rlrun.")
                return 1
            results.append(as_dict(file, instance, solved, out.save(file, instance, solved) if out else []))
            if not args.json:
                print(as_text(results[-1], args.polish), flush=True)
    if args.json:
        print_json({"solutions": results, "decode": args.decode, "polish": args.polish})
    return 0


def _file_kind(config: Config, run: Path) -> str:
    env = config.env
    kind = None
    if isinstance(env, ProblemEnv):
        kind = BUILT_IN.get(env.id) or getattr(load_object(env.id, "env.id"), "file_kind", None)
    if kind is None:
        raise UsageError(
            f"{run} was trained on {env.label}, and solve needs env=tsp, env=atsp, env=cvrp or a subclass of one. "
            f"Train one with {' or '.join(RECIPES.values())}."
        )
    return kind


def _read_all(
    files: Sequence[Path], config: Config, run: Path, decimal: str, capacity: float | None, ignore: Sequence[str]
) -> list["Instance"]:
    """Names every file that this run cannot solve, not only the first."""
    from rlrun.envs.routing.files import read_instance

    kind = _file_kind(config, run)
    assert isinstance(config.env, ProblemEnv)
    if capacity and kind != "cvrp":
        raise UsageError(f"--capacity needs a CVRP run, and {run} was trained on {kind.upper()}.")
    trained_nodes = config.env.sizes[-1] + (kind == "cvrp")
    instances = []
    errors = []
    for file in files:
        try:
            instance = read_instance(file.expanduser(), decimal, kind == "cvrp", capacity, ignore)
        except UsageError as error:
            errors.append(str(error))
            continue
        if misfit := instance.misfit(kind):
            errors.append(
                f"{file} {misfit}, but {run} was trained on {kind.upper()}. "
                + "A CSV needs a column `demand` to be a CVRP. " * (kind == "cvrp")
                + f"Train a policy for it with {RECIPES[instance.kind]}." * (instance.kind != kind)
            )
        elif capacity and instance.capacity != capacity:
            errors.append(f"{file} states its own capacity, {instance.capacity:.15g}. Leave out --capacity.")
        elif not (config.model.any_size or config.env.instances) and len(instance.ids) != trained_nodes:
            errors.append(
                f"{file} has {len(instance.ids):,} nodes, but model={config.model.name} fits only the "
                f"{trained_nodes} that it was trained on. model=graph_attn fits any number."
            )
        instances.append(instance)
    if errors:
        raise UsageError("\n".join(map(printable, errors)))
    for name in ignore:
        if not any(name in instance.ignored for instance in instances):
            raise UsageError(f"--ignore names {name!r}, which is no column or key of any of these files.")
    return instances
