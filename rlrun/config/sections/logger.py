"""Keys of where a run's metrics go besides its folder."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Option, Sections, key
from rlrun.config.trees import escaped
from rlrun.errors import UsageError, did_you_mean

LOGGER_KINDS = ("wandb", "tensorboard", "custom", "none")
_WANDB_VARIABLES = {
    "project": "WANDB_PROJECT",
    "entity": "WANDB_ENTITY",
    "name": "WANDB_NAME",
    "group": "WANDB_RUN_GROUP",
    "tags": "WANDB_TAGS",
    "dir": "WANDB_DIR",
}


@dataclass(frozen=True)
class LoggerConfig(Option):
    """Hydra merges the options of `logger=[a,b]` into this one section, so each sets a key of its own."""

    name: str = key("", "The run's name in wandb; by default `WANDB_NAME`, or its folder's.")
    mode: str = key("auto", "`auto` is online when you have a wandb key.", choices=("auto", "online", "offline"))
    project: str = key("rlrun", "The wandb project; by default `WANDB_PROJECT`, if that is set.")
    entity: str | None = key(None, "The wandb team or user; by default `WANDB_ENTITY`.")
    tags: list[str] = key([], "Tags of the wandb run; by default `WANDB_TAGS`.")
    group: str | None = key(None, "The wandb group; by default `WANDB_RUN_GROUP`, or one for each sweep.")
    labels: dict[str, Any] = key({}, "Keys to group runs by; a study sets `method`, `env` and `phase`.")
    dir: str | None = key(None, "Where wandb keeps its files; by default `WANDB_DIR`, or the run's folder.")
    upload_checkpoint: bool = key(False, "Send the last checkpoint to wandb as an artifact.")
    upload_text: bool = key(False, "Send a language model's prompts and completions to wandb, as a table.")
    wandb: bool | None = key(None, "Whether to log to wandb; `logger=wandb` sets it.")
    tensorboard: bool | None = key(None, "Whether to write TensorBoard's files; `logger=tensorboard` sets it.")
    id: str | None = key(
        None, "For `logger=custom`, a Lightning logger: `package.module:Name` or `./file.py:Name`.", path=True
    )
    kwargs: dict[str, Any] = key({}, "Its arguments.")
    others: list[Any] = key([], "Further Lightning loggers, each written as a part.", path=True)

    def uses(self, service: str) -> bool:
        """Whether wandb, or tensorboard, gets the run."""
        chosen: bool | None = getattr(self, service)
        return self.kind != "none" and (self.kind == service if chosen is None else chosen)

    def parts(self) -> dict[str, Any]:
        """The user's own loggers, by the key that names each."""
        own = {"logger.id": {"id": self.id, "kwargs": self.kwargs}} if self.id else {}
        own |= {f"logger.others[{number}]": part for number, part in enumerate(self.others)}
        return {} if self.kind == "none" else own

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if self.kind == "none":
            yield "logger.id logger.kwargs logger.others logger.tensorboard", "with logger=none"
        if not self.uses("wandb"):
            keys = "logger.mode logger.project logger.entity logger.tags logger.upload_checkpoint logger.upload_text"
            yield keys, "with logger=none" if self.kind == "none" else "without wandb among the loggers"

    def check(self) -> None:
        # The option `custom` sets an empty id, which is the only trace that it leaves in a list.
        wanted = self.kind == "custom" or self.id == "" or self.kwargs
        if wanted and not self.id and self.kind != "none":
            raise UsageError(
                "A custom logger needs logger.id, such as logger=custom logger.id=lightning.pytorch.loggers:CSVLogger."
            )


def wandb_defaults() -> dict[str, Any]:
    """The keys that wandb's environment variables give, as text that OmegaConf will not interpolate."""
    texts = {name: os.environ.get(variable, "") for name, variable in _WANDB_VARIABLES.items()}
    texts["dir"] = texts["dir"] and os.path.abspath(os.path.expanduser(texts["dir"]))
    values: dict[str, Any] = {name: escaped(text) for name, text in texts.items() if text}
    if "tags" in values:
        values["tags"] = [tag.strip() for tag in values["tags"].split(",") if tag.strip()]
    return values


def chosen_loggers(value: Any) -> list[str]:
    """The options in the value of `logger=`, which is one, a list or null."""
    names = list(dict.fromkeys(map(str, value if isinstance(value, list) else [value] if value else [])))
    if "none" in names and len(names) > 1:
        raise UsageError("logger=none turns every logger off, so it cannot stand in a list with others.")
    return names or ["none"]


def switched_loggers(value: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored `logger` section, with the options in `value` in place of its own."""
    names = chosen_loggers(value)
    for name in names:
        if name not in LOGGER_KINDS:
            raise UsageError(f"There is no logger={name}.{did_you_mean(name, LOGGER_KINDS)}")
    section = {**stored, "kind": names[-1]}
    if names == ["none"]:
        return section
    for service in ("wandb", "tensorboard"):
        if section.get(service) is not None or (service in names and service != names[-1]):
            section[service] = service in names or None
    if "custom" in names:
        return section | {"id": section.get("id") or ""}
    return section | {"id": None, "kwargs": {}, "others": []}
