"""Learning from pairwise preferences: among each prompt's given responses, or, in text/, as a language model."""

from rlrun.config.registry import Command, Domain
from rlrun.domains.preference.keys import NashAlgo, PreferenceEnv
from rlrun.domains.preference.text.keys import LanguageModel, TextEnv

DOMAIN = Domain(
    kinds={
        "env": {"preference": PreferenceEnv, "text": TextEnv},
        "model": {"lm": LanguageModel},
        "algo": {"nash_md": NashAlgo},
    },
    commands={
        "generate": Command("rlrun.domains.preference.text.command", "RUN PROMPT...", "sample from a language model"),
    },
    default_models={"text": "lm"},
)
