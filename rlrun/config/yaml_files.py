"""Reading config files: .yaml or .yml, with or without a byte-order mark."""

import io
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.groups import SUFFIXES
from rlrun.config.overrides import first_line, holds_text
from rlrun.errors import UsageError

MAX_BYTES = 10_000_000


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config file.")
    content = path.read_bytes()
    try:
        return str(yaml.reader.Reader(content).prefix(len(content))).strip("\ufeff\0")
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not text in UTF-8. Save it again in that encoding.") from error


def parse(text: str, path: Path, package: str = "") -> Any:
    """The file's plain values, with interpolations as written. `package` is where its keys lie in the config."""
    try:
        values = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<file>", ', "").split())
        raise UsageError(f"{path} is not valid YAML: {reason}") from error
    except (OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as settings, such as `seed: 1`. {first_line(error)}") from error
    return _with_text(values, yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), package)


def _with_text(value: Any, typed: Any, key: str) -> Any:
    """`typed` is the same tree with each value as it was typed."""
    if isinstance(value, dict) and isinstance(typed, dict):
        return {name: _with_text(item, typed.get(name), f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list) and isinstance(typed, list):
        return [_with_text(item, text, key) for item, text in zip(value, typed, strict=True)]
    return typed if isinstance(value, int | float) and isinstance(typed, str) and holds_text(key) else value


class FolderSource(FileConfigSource):
    """A folder of configs on Hydra's search path, read by the rules of this module."""

    @staticmethod
    def scheme() -> str:
        return "folder"

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        if (file := self._file(config_path)) is None:
            raise ConfigLoadError(f"Config not found: {config_path}")
        text = read_text(file)
        header = self._get_header_dict(text[:512])
        package = header["package"] or config_path.rpartition("/")[0].replace("/", ".")
        values = parse(text, file, package.removeprefix("_global_").lstrip("."))
        return ConfigResult(self.provider, str(file), OmegaConf.create(values), header)

    def _file(self, config_path: str) -> Path | None:
        candidates = (Path(self.path, config_path + suffix) for suffix in (*SUFFIXES, ""))
        return next((path for path in candidates if path.is_file()), None)
