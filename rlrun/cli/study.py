"""`rlrun study FILE`: run what a study lacks, and write its report."""

from pathlib import Path

from rlrun.cli.common import Parser
from rlrun.cli.sweep import conclude
from rlrun.config.pinned import PinnedFiles
from rlrun.runs.code import CodeSource
from rlrun.runs.folder import OUTPUTS
from rlrun.sweep.record import Sources, Sweep
from rlrun.sweep.study import run_study


def main(argv: list[str]) -> int:
    """Run a study, and return the exit code."""
    parser = Parser("study", "Tune and run methods on envs, as far as that is not done yet, and write the report.")
    parser.add_argument("file", type=Path, metavar="FILE", help="a YAML file with methods, envs, seeds and tune")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for all jobs, such as hydra/launcher=ray")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the study's folder (outputs/ and the file's name)")
    parser.add_argument("--dry-run", action="store_true", help="list what is missing or stale, and run nothing")
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[], help="a folder of more configs")
    args = parser.parse_intermixed_args(argv)
    folder = (args.out or OUTPUTS / args.file.stem).expanduser().absolute()
    sources = Sources([path.absolute() for path in args.config_dir])
    with PinnedFiles().in_use() as configs:
        command = {"name": "study", "file": str(args.file.expanduser().absolute())}
        sweep = Sweep(folder, Path.cwd(), sources, args.overrides, "", configs=configs, command=command)
        return conclude(lambda: run_study(sweep, CodeSource(), args.dry_run), args.json)
