"""`rlrun check [OVERRIDES]`."""

from rlrun.cli.common import print_json, stdout_to_stderr
from rlrun.cli.config_arguments import compose_arguments, config_parser
from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.job_settings import job_settings
from rlrun.config.memory import check_memory
from rlrun.config.schema import pairing_hints
from rlrun.config.user_code import with_absolute_paths
from rlrun.errors import to_stderr


def main(argv: list[str]) -> int:
    """Try the parts of a config. The exit code is 3 at a fault."""
    parser = config_parser("check", "Try the config, env, model and optimizer in seconds, without training.")
    args = parser.parse_intermixed_args(argv)
    composed = compose_arguments(args)
    check_memory(composed.config)
    config = with_absolute_paths(composed.config)
    snapshot = args.code.snapshot(config)
    with stdout_to_stderr(args.json), job_settings(config.trainer), snapshot.in_use():
        with without_collection():
            import_lightning()
            from rlrun.training.check import check

        found = check(config)
    if args.json:
        fault = found.fault and found.fault.as_dict()
        result = {"ok": not fault, "fault": fault, "warnings": [w.as_dict() for w in found.warnings]}
        print_json(composed.secrets.hide(result | {"policies": found.policies}))
    else:
        lines = [*composed.notices, *args.code.notices(snapshot), *pairing_hints(composed.config)]
        for name, policy in found.policies.items():
            lines.append(
                f"{name}: {policy['observations']} -> {policy['actions']}, {policy['parameters']:,} parameters"
            )
        lines += [warning.as_warning() for warning in found.warnings]
        if not found.fault:
            lines.append(f"The config, env, model and optimizer pass, with {len(found.warnings) or 'no'} warning(s).")
        print("\n".join(lines), flush=True)
    if found.fault:
        to_stderr(found.fault.as_stop())
    return 3 if found.fault else 0
