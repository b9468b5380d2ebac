"""Writes the reference pages that come from the code: `make docs`."""

import argparse
import ast
import importlib
import inspect
import json
import pkgutil
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import rlrun
from rlrun.cli.main import COMMANDS
from rlrun.config.compose import compose
from rlrun.config.groups import GROUPS, options
from rlrun.config.keys import Option, Rule, rules
from rlrun.config.schema import KINDS, SECTIONS, Config
from rlrun.config.sections.algo import AlgoConfig

FOLDER = Path(__file__).parent / "reference"


def pages() -> dict[Path, str]:
    """Each page's file and text."""
    contents = {
        "commands.md": ("Commands", commands()),
        "config.md": ("Config keys", config()),
        "python.md": ("Python names", python()),
    }
    note = "<!-- Generated from the code by `make docs`. -->"
    return {
        FOLDER / name: "\n\n".join([f"# {title}", note, *filter(None, blocks)]) + "\n"
        for name, (title, blocks) in contents.items()
    }


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    """A Markdown table, or nothing without rows."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def bullets(rows: Iterable[tuple[str, str]]) -> str:
    """A Markdown list of names and their meanings."""
    return "\n".join(f"- {name}: {meaning}" for name, meaning in rows)


def quoted(names: Iterable[str]) -> str:
    """The names as code, with commas between them."""
    return ", ".join(f"`{name}`" for name in names)


# Commands

COMMANDS_INTRODUCTION = """\
`rlrun` and `python -m rlrun` are the same program, and each command has `--help`. `KEY=VALUE` sets a
[config key](config.md). `RUN` is a run's folder, and `--config...` stands for the four
[shared flags](#shared-arguments) that begin so."""
# The commands that have no name: what follows `rlrun`, the module that parses it, and what it does.
UNNAMED = {
    "": ("rlrun.cli.train", "Train one run, by default PPO on CartPole-v1."),
    "-m": ("rlrun.cli.sweep", "Sweep over lists of values, as in `rlrun -m seed=0,1,2`."),
    "--cfg": ("rlrun.cli.show_config", "Print the config or, with `--info`, where it comes from. Nothing is trained."),
}
SHARED_BY = 3  # an argument of so many commands is described once


class Parsing(Exception):
    """Stops a command when it has built its parser."""


def parser_of(module: str) -> argparse.ArgumentParser:
    """The parser that a command's `main` builds."""

    def stop(parser: argparse.ArgumentParser, *_: Any) -> None:
        raise Parsing(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_intermixed_args", stop):
            importlib.import_module(module).main(["anything"])
    except Parsing as parsing:
        return parsing.args[0]
    raise AssertionError(f"{module} parses no arguments.")


def commands() -> Iterator[str]:
    """The blocks of commands.md."""
    listed = UNNAMED | {name: (command.module, None) for name, command in COMMANDS.items()}
    parsers = {name: parser_of(module) for name, (module, _) in listed.items()}
    actions = {name: [item for item in parser._actions if item.dest != "help"] for name, parser in parsers.items()}
    uses = Counter(argument_row(item) for items in actions.values() for item in items if item.help)
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    yield COMMANDS_INTRODUCTION
    for name, parser in parsers.items():
        ordered = sorted(actions[name], key=lambda item: (bool(item.option_strings), argument_row(item) in shared))
        own = [item for item in ordered if name not in item.option_strings]
        naming = [spelling(item) for item in ordered if item not in own] or [name]
        config_flags = [item for item in own if item.dest.startswith("config")]
        usages = [usage(item) for item in own]
        if len(config_flags) > 1:
            usages = [*(usage(item) for item in own if item not in config_flags), "[--config...]"]
        words = [word.replace(" ", "\0") for word in ("rlrun", *naming, *usages) if word]
        line = textwrap.fill(" ".join(words), 110, subsequent_indent="    ", break_on_hyphens=False)
        yield f"## rlrun {name}".rstrip()
        yield listed[name][1] or parser.description or ""
        yield "```text\n" + line.replace("\0", " ") + "\n```"
        rows = [row for row in map(argument_row, ordered) if row[1] and row not in shared]
        yield bullets(rows)
    yield "## Shared arguments"
    yield bullets(shared)


def spelling(action: argparse.Action) -> str:
    """An argument with a placeholder for its value."""
    value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
    return " ".join([*action.option_strings[:1], *[str(value)] * (action.nargs != 0)])


def usage(action: argparse.Action) -> str:
    """As a usage line shows it."""
    text = spelling(action) + "..." * (action.nargs in ("*", "+"))
    return text if action.required and action.nargs != "*" else f"[{text}]"


def argument_row(action: argparse.Action) -> tuple[str, str]:
    """Its spellings and its help."""
    return quoted([spelling(action), *action.option_strings[1:]]), (action.help or "").replace("%%", "%")


# Config keys

CONFIG_INTRODUCTION = """\
These are the defaults on your own env, by algorithm where they differ. [Configuration](../guide/configuration.md) shows
how presets and your settings replace them. A "derived" key is null, and follows from the env when the run starts.
An option's file sets its group's `kind`, which decides the keys that apply."""
GRAPH_PAIRING = "On a Gymnasium or PettingZoo env, this model also changes these defaults:"
RATES = "A rate suits one optimizer only, so `optim.lr` takes the chosen optimizer's entry of `tuned_lr`:"
LIMITS = """\
A list has at most 1,000 items, a whole number is below 2⁶⁴, a config file has at most 10 MB, and a grid at most
100,000 jobs. Sizes that cannot fit in the memory of the machine, the container or the Slurm job are refused before
training. That estimate is a lower bound, so a run near it can still run out."""
PLACEHOLDER = "yours:Yours"
GRAPH_ENV = ("model=graph_attn", "env=gym")
# On this env, every key that can be derived is.
ANY_ENV = mock.Mock(time_limit=None, total_steps=1, box_actions=1)
# What an option needs before it composes.
TEXT = ["env=text", f"env.judge={PLACEHOLDER}", f"model.id={PLACEHOLDER}"]
NEEDS = {
    "env=text": TEXT,
    "model=lm": TEXT,
    "env=external": [f"env.command={PLACEHOLDER}"],
    **{f"env={kind}": [f"env.id={PLACEHOLDER}"] for kind in ("problem", "pettingzoo", "rllib", "task")},
    **{f"{group}=custom": [f"{group}.id={PLACEHOLDER}"] for group in ("model", "algo", "optim")},
}


def composed(*choices: str) -> Config:
    """The config of a run that sets nothing but these options."""
    return compose([*choices, *(line for choice in choices for line in NEEDS.get(choice, []))]).config


def config() -> Iterator[str]:
    """The blocks of config.md."""
    runs = {"ppo": composed()} | {name: composed(f"algo={name}") for name in options("algo")}
    general = {name: run for name, run in runs.items() if run.env.kind == runs["ppo"].env.kind}
    yield CONFIG_INTRODUCTION
    yield table(["Group", "Options"], [(f"`{group}`", quoted(options(group))) for group in GROUPS])
    yield "## Top level"
    yield key_table("", rules(Config), general)
    for name in SECTIONS:
        yield f"## {name}"
        yield from section(name, runs if name == "algo" else general)
        if name == "optim":
            yield from rates(runs)
    yield "## Limits"
    yield LIMITS


def section(name: str, runs: Mapping[str, Config]) -> Iterator[str]:
    """The keys that all kinds of a section have, and then each kind's others."""
    samples = {algo: getattr(run, name) for algo, run in runs.items()}
    kinds = {cls: kind for kind, cls in KINDS.get(name, {"": SECTIONS[name]}).items()}
    first = rules(next(iter(kinds)))
    common = {key: rule for key, rule in first.items() if all(rules(cls).get(key) == rule for cls in kinds)}
    yield key_table(f"{name}.", common, samples)
    shown: list[tuple[str, Rule, str]] = []
    for cls, kind in kinds.items():
        own = {key: rule for key, rule in rules(cls).items() if key not in common}
        if not own:
            continue
        sharing = samples
        label = quoted(f"{name}={algo}" for algo, sample in samples.items() if type(sample) is cls)
        if name != "algo":
            label = f"`{name}={kind}`"
            if kind == "graph_attn":
                sharing = {"Gymnasium": composed(*GRAPH_ENV).model, "batched": composed("model=graph_attn").model}
            elif type(samples["ppo"]) is not cls:
                sharing = {kind: getattr(composed(f"{name}={kind}"), name)}
        rows = [(key, rule, default(key, rule, sharing)) for key, rule in own.items()]
        repeated = [row[0] for row in rows if row in shown]
        shown += rows
        yield f"### {label}"
        yield key_table(f"{name}.", {key: rule for key, rule in own.items() if key not in repeated}, sharing)
        yield f"As above: {quoted(repeated)}." if repeated else ""
        if kind == "graph_attn":
            yield GRAPH_PAIRING
            yield graph_pairing(runs)


def graph_pairing(runs: Mapping[str, Config]) -> str:
    """The keys of other sections whose defaults `graph_attn` changes, under each policy gradient."""
    paired = {algo: composed(*GRAPH_ENV, f"algo={algo}") for algo in ("ppo", "a2c", "reinforce")}
    rows = []
    for name in ("env", "algo", "optim"):
        samples = {algo: getattr(run, name) for algo, run in paired.items()}
        for key, rule in rules(samples["ppo"]).items():
            if any(getattr(sample, key) != getattr(getattr(runs[algo], name), key) for algo, sample in samples.items()):
                rows.append((f"`{name}.{key}`", default(key, rule, samples)))
    return table(["Key", "Default"], rows)


def key_table(prefix: str, keys: Mapping[str, Rule], samples: Mapping[str, Any]) -> str:
    """`samples` are the section's values, by algorithm."""
    rows = [
        (f"`{prefix}{key}`", default(key, rule, samples), " ".join(filter(None, [rule.doc, choices(rule)])))
        for key, rule in keys.items()
        if rules(Option).get(key) != rule
    ]
    return table(["Key", "Default", "Meaning"], rows)


def default(key: str, rule: Rule, samples: Mapping[str, Any]) -> str:
    """The key's value in the samples that have it. If they differ, the commonest comes last."""
    names: dict[str, list[str]] = {}
    for name, sample in samples.items():
        if rules(sample).get(key) == rule:
            is_derived = isinstance(sample, AlgoConfig) and key in dict(sample.derived(ANY_ENV))
            names.setdefault("derived" if is_derived else literal(getattr(sample, key)), []).append(name)
    *rarer, commonest = sorted(names, key=lambda value: len(names[value]))
    if not rarer:
        return commonest
    if len(names[commonest]) < 3:
        return ", ".join(f"{'/'.join(algos)} {value}" for value, algos in names.items())
    return ", ".join([*(f"{'/'.join(names[value])} {value}" for value in rarer), f"else {commonest}"])


def literal(value: Any) -> str:
    """As the command line takes it. Nothing for a key that the user must set."""
    if isinstance(value, float) and value >= 1e6:
        return f"`{value:g}`"
    return "" if value in ("", PLACEHOLDER) else "`" + json.dumps(value, separators=",:").strip('"') + "`"


def choices(rule: Rule) -> str:
    """Unless its meaning names them all."""
    return "" if all(f"`{choice}`" in rule.doc for choice in rule.choices) else f"({quoted(rule.choices)})"


def rates(algos: Iterable[str]) -> Iterator[str]:
    """The learning rate of each optimizer under each algorithm."""
    rows = [
        [f"`{optim}`", *(literal(composed(f"algo={algo}", f"optim={optim}").optim.lr) for algo in algos)]
        for optim in options("optim")
    ]
    yield "### Learning rates"
    yield RATES
    yield table(["`optim`", *algos], rows)


# Python names

PYTHON_INTRODUCTION = """\
[Extending](../guide/extending.md) shows how to write a part. A class that lists fields and no signature is built from
those fields. Inherited methods are listed under the base class, and `help` shows further ones."""
# Classes that users are handed, and never import.
HANDED = (
    "rlrun.runs.folder:Run",
    "rlrun.inference.trained:TrainedPolicy",
    "rlrun.domains.preference.text.inference:TrainedLanguageModel",
    "rlrun.algos.algorithm:Models",
    "rlrun.algos.updater:Updater",
    "rlrun.algos.updater:Target",
)
# Members that a user's part seldom needs, by class.
LEFT_OUT = {
    "Algorithm": "refresh evidence",
    "Collector": "counters steps_taken longest_episode",
    "OffPolicy": "use_backend",
    "PolicySpec": "batched coordinates mask_place max_action_range slots who state_dict from_state_dict",
    "ReplayBuffer": "state_dict load_state_dict",
    "Rollout": "observations as_samples batch credited credit_positions",
    "Setup": "reserve files make_updater updaters guarded",
    "Task": "default_episodes rank_by probe estimator extra_entropy state_size eval_metric spare_copies play_round "
    "random_summary trained_in note_rollouts seen_data check_weights envs check_new_run check_evaluation tables film "
    "check_memory eval_request",
    "Updater": "gradients accept begin tally averaged step finish undo",
}


def python() -> Iterator[str]:
    """The blocks of python.md."""
    parts = [name for names in rlrun._PUBLIC.values() for name in names] + ["envs.problem.Problem"]
    wrappers = importlib.import_module("rlrun.envs.wrappers")
    chapters = {
        "Training and loading": sorted(rlrun.__all__, key=lambda name: (name != "train", name[0].isupper())),
        "Parts of your own": parts,
        "Optimizers": [f"optim.{name}" for name in rlrun.optim.__all__],
        "Wrappers": [f"envs.wrappers.{name}" for name in wrappers.__all__],
    }
    yield PYTHON_INTRODUCTION
    for title, names in chapters.items():
        yield f"## {title}"
        for name in names:
            yield from entry(f"rlrun.{name}", pkgutil.resolve_name(f"rlrun.{name}"))
    yield "## Objects that rlrun hands you"
    for place in HANDED:
        yield from entry(place.partition(":")[2], pkgutil.resolve_name(place), is_built=False)


def entry(name: str, item: Any, is_built: bool = True) -> Iterator[str]:
    """A function or a class. Users call the constructor of one that `is_built`."""
    lines = textwrap.dedent(inspect.getsource(item)).splitlines()
    node: Any = ast.parse("\n".join(lines)).body[0]
    yield f"### {name}"
    if isinstance(node, ast.FunctionDef):
        yield f"`{signature(node)}`"
        yield first_paragraph(node)
        return
    methods = {member.name: member for member in node.body if isinstance(member, ast.FunctionDef)}
    facts = [f"`{signature(methods['__init__'], node.name)}`"] if is_built and "__init__" in methods else []
    if bases := [base for base in map(ast.unparse, node.bases) if base not in ("ABC", "Protocol")]:
        facts.append(f"extends {quoted(bases)}")
    text = ", ".join(facts)
    yield text if text.startswith("`") else text[:1].upper() + text[1:] + "." * bool(text)
    yield first_paragraph(node)
    inherited = [name for base in item.__bases__ for name in dir(base) if not name.startswith("_")]
    left_out = [*inherited, *LEFT_OUT.get(node.name, "").split()]
    yield "\n".join(text for text in members(node, lines) if re.findall(r"\w+", text)[0] not in left_out)


def members(node: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    """A list item for each public field, with the comment on its line, and for each public method."""
    for member in node.body:
        if isinstance(member, ast.AnnAssign) and not re.match("_|transient", ast.unparse(member.target)):
            value = ast.unparse(member.value) if member.value else ""
            text = f"{ast.unparse(member.target)}: {ast.unparse(member.annotation)}"
            text += f" = {value}" if value and not value.startswith("field(") else ""
            comment = lines[member.lineno - 1].partition("  # ")[2]
            yield f"- `{text}`" + f": {comment}" * bool(comment)
        elif isinstance(member, ast.FunctionDef) and re.match("[^_]|__call__", member.name):
            marks = " ".join(map(ast.unparse, member.decorator_list))
            if doc := first_paragraph(member):
                text = member.name if "property" in marks else signature(member)
                yield f"- `{text}`{', abstract' * ('abstract' in marks)}: {doc}"


def signature(node: ast.FunctionDef, name: str = "") -> str:
    """The arguments with their defaults, and the type of the result."""
    arguments = node.args
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    result = ast.unparse(node.returns).strip("'") if node.returns else "None"
    return f"{name or node.name}({ast.unparse(arguments)})" + f" -> {result}" * (result != "None")


def first_paragraph(node: ast.FunctionDef | ast.ClassDef) -> str:
    """Of its docstring, on one line."""
    return " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())


if __name__ == "__main__":
    for file, page in pages().items():
        file.write_text(page, encoding="utf-8")
