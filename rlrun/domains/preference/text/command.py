"""`rlrun generate RUN PROMPT...`."""

import json
import re
import sys
from pathlib import Path

from rlrun.cli.common import Parser, add_checkpoint_flag, positive_int, print_json, stdout_to_stderr
from rlrun.config.job_settings import job_settings
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.errors import UsageError
from rlrun.runs.chosen import choose
from rlrun.training.memory import naming_sizes

MAX_COMPLETIONS = 100_000
CHANGEABLE = (
    "seed",
    "env.max_new_tokens",
    "env.max_prompt_tokens",
    "model.id",
    "model.revision",
    "model.dtype",
    "model.temperature",
    "model.chat_template_kwargs",
    "model.chat_template_date",
    "model.batch_size",
    "trainer.accelerator",
)
SETTING = re.compile(r"\+*(seed|(env|model|trainer|algo|optim|eval)\.\w[\w.]*)=")


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = Parser("generate", "Sample completions from a run's language model, and print them as JSON.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("words", nargs="+", metavar="PROMPT", help=f"or KEY=VALUE, for {', '.join(CHANGEABLE)}")
    parser.add_argument("--samples", type=positive_int, default=1, metavar="N", help="completions of each prompt")
    parser.add_argument("--reference", action="store_true", help="sample from the model as it was before training")
    add_checkpoint_flag(parser)
    args = parser.parse_intermixed_args(argv)
    overrides = [word for word in args.words if SETTING.match(word)]
    prompts = [word for word in args.words if not SETTING.match(word)]
    for line in overrides:
        if ".".join(line.lstrip("+").partition("=")[0].split(".")[:2]) not in CHANGEABLE:
            raise UsageError(f"generate cannot apply {line}. It takes {', '.join(CHANGEABLE)}.")
    if not 0 < len(prompts) * args.samples <= MAX_COMPLETIONS:
        raise UsageError(f"Give at least one prompt, and ask for at most {MAX_COMPLETIONS:,} completions in all.")
    choose(args.run, args.checkpoint)  # a wrong path need not wait for torch
    with stdout_to_stderr():
        from rlrun.domains.preference.text.inference import TrainedLanguageModel
        from rlrun.training.saved import SavedRun

        saved = SavedRun(args.run, args.checkpoint, overrides)
        if not isinstance(saved.config.env, TextEnv):
            raise UsageError(f"generate is for runs of env=text, and {saved.folder} is of env={saved.config.env.name}.")
        sizes = "model.batch_size or env.max_new_tokens"
        with job_settings(saved.config.trainer), saved.same_threads(), naming_sizes(saved.config, sizes):
            completions = TrainedLanguageModel(saved).generate(prompts, args.samples, args.reference)
    result = {"prompts": prompts, "completions": completions}
    if args.json:
        print_json(result)
    else:
        unicode = "utf" in (sys.stdout.encoding or "").lower()
        print(_legible(json.dumps(result, indent=2, ensure_ascii=not unicode)))
    return 0


def _legible(text: str) -> str:
    """JSON with its letters as they are, and an escape for every character that could steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
