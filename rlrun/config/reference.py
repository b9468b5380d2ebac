"""Prints docs/reference/config.md from the schema: `make docs`."""

import json
from collections.abc import Iterator
from typing import Any

from rlrun.config.keys import rules
from rlrun.config.schema import KINDS, SECTIONS, Config
from rlrun.config.validate import defaults

INTRODUCTION = """\
# Config keys

<!-- Generated from rlrun/config/sections by `make docs`. -->

Choose an option of a group with `algo=a2c`, and set a key with `optim.lr=1e-3`. Later layers win:

1. the defaults on this page;
2. the chosen options, `conf/<group>/<option>.yaml`, and what an algorithm sets for a model, in `conf/pairing/`;
3. the preset for the chosen env and algorithm, `conf/preset/<env>/<algo>.yaml`, if there is one;
4. an `experiment=` recipe;
5. the command line.

`python -m rlrun algo=a2c --cfg job` prints the outcome. A learning rate suits one optimizer only, so algorithms
and presets give theirs under `tuned_lr`, by optimizer, and `optim.lr` takes the chosen optimizer's entry.
[Hydra](../guide/hydra.md) covers your own config files, `_target_` and the `hydra.*` keys.

An unknown key is refused. A key that you set, and that the rest of the config leaves without effect, is named
when the run starts.

## Limits

The tables give each key's limits. A list has at most 1,000 items, a whole number is below 2⁶⁴, a config file has
at most 10 MB, and a grid at most 100,000 jobs. Sizes that cannot fit in the memory of the machine, the container
or the Slurm job are refused before training, with the keys and the memory that they need. That figure is a lower
bound, so a run near it can still run out.
"""


def reference() -> str:
    """The whole page, as Markdown."""
    values = defaults({})
    parts = [INTRODUCTION, "## Top level\n", _table("", Config, values)]
    for name, section in values.items():
        if isinstance(section, dict) and name not in rules(Config):
            parts += [f"## {name}\n", *_section(name)]
    return "\n".join(parts)


def _section(name: str) -> Iterator[str]:
    kinds: dict[Any, list[str]] = {}
    for kind, cls in KINDS.get(name, {}).items():
        kinds.setdefault(cls, []).append(kind)
    if len(kinds) < 2:
        cls = next(iter(kinds), None) or SECTIONS[name]
        yield _table(f"{name}.", cls, vars(cls()))
        return
    first = next(iter(kinds))
    common = {key for key, rule in rules(first).items() if all(rules(cls).get(key) == rule for cls in kinds)}
    yield _table(f"{name}.", first, {key: value for key, value in vars(first()).items() if key in common})
    for cls, names in kinds.items():
        own = {key: value for key, value in vars(cls()).items() if key not in common}
        if own:
            yield f"### Of kind {' or '.join(f'`{kind}`' for kind in names)}\n"
            yield _table(f"{name}.", cls, own)


def _table(prefix: str, cls: Any, values: dict[str, Any]) -> str:
    lines = ["| Key | Default | Valid | Meaning |", "|---|---|---|---|"]
    for key, rule in rules(cls).items():
        if key in values:
            default = "" if values[key] == "" else "`" + json.dumps(values[key]).strip('"') + "`"
            lines.append(f"| `{prefix}{key}` | {default} | {rule.valid_values()} | {rule.doc.replace('|', '/')} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
