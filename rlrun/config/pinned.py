"""Access to config files. Within a sweep they are as it first read them, so that an edit reaches none of its jobs."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import yaml

from rlrun.config.secrets import Secrets, filled_in, find_secrets
from rlrun.config.trees import KeyPath, leaves
from rlrun.errors import UsageError

MAX_BYTES = 10_000_000
# A sweep sets these for a job: where the stored files are, and the texts of those that have secrets.
JOB_VARIABLE = "RLRUN_PINNED_CONFIGS"
SECRET_VARIABLE = "RLRUN_PINNED_SECRETS"
_active: ContextVar["PinnedFiles | None"] = ContextVar("pinned", default=None)


class PinnedFiles:
    """The text of each config file that was read, by absolute path, and None for each that was looked for in vain."""

    def __init__(self, texts: Mapping[str, str | None] | None = None) -> None:
        self.texts = dict(texts or {})
        self._with_secrets: dict[str, str] = {}
        self._stored_count = -1

    @classmethod
    def load(cls, file: Path, read: Callable[[Path], bytes] = Path.read_bytes) -> Self:
        """Read what `stored` gave. Its secrets are still missing."""
        try:
            return cls({str(path): text and str(text) for path, text in json.loads(read(file)).items()})
        except (OSError, ValueError, AttributeError) as error:
            raise UsageError(
                f"Cannot read the sweep's copy of its config files, {file}: {error}. "
                "Put it back, or delete it to use the files as they are now."
            ) from error

    @property
    def has_grown(self) -> bool:
        """Whether `stored` would now give something new."""
        return len(self.texts) != self._stored_count

    @contextlib.contextmanager
    def in_use(self) -> Iterator[Self]:
        """Within it, a file is read from the disk only the first time."""
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def stored(self, secrets: Secrets) -> bytes:
        """The files as JSON, without their secrets and comments."""
        self._stored_count = len(self.texts)
        public: dict[str, str | None] = {}
        for path, text in self.texts.items():
            with contextlib.suppress(yaml.YAMLError):  # a job that reads it finds the error again
                hidden = _hidden_values(text, secrets) if text else {}
                public[path] = text and _rewritten(text, hidden)
                if text and hidden:
                    self._with_secrets[path] = text
        return json.dumps(public, indent=1).encode()

    def for_job(self, file: Path) -> dict[str, str]:
        """The variables that have a job use these files. `file` holds what `stored` gave."""
        variables = {JOB_VARIABLE: str(file)}
        return variables | ({SECRET_VARIABLE: json.dumps(self._with_secrets)} if self._with_secrets else {})

    def recover(self) -> list[str]:
        """Take the secrets from the files as they are now, and return the paths of those that differ otherwise."""
        edited = []
        for path, text in self.texts.items():
            if text is None:
                continue
            try:
                now = _values(_read_from_disk(Path(path)))
            except (OSError, UsageError, yaml.YAMLError):
                now = {}
            then = _values(text)
            if found := {key: now[key] for key, value in then.items() if key in now and filled_in(value, now[key])}:
                self.texts[path] = _rewritten(text, found)
            if then | found != now:
                edited.append(path)
        return edited


def job_files() -> contextlib.AbstractContextManager[object]:
    """The files of the sweep that started this process, if one did. Its own children do not inherit them."""
    if not (file := os.environ.pop(JOB_VARIABLE, "")):
        return contextlib.nullcontext()
    files = PinnedFiles.load(Path(file))
    files.texts |= json.loads(os.environ.pop(SECRET_VARIABLE, "{}"))
    return files.in_use()


def contents() -> frozenset[tuple[str, str | None]] | None:
    """All that is pinned, as a cache's key. It is None outside a sweep."""
    return frozenset(files.texts.items()) if (files := _active.get()) else None


def is_file(path: Path) -> bool:
    """Whether there is such a config file, or was when the sweep first looked."""
    files = _active.get()
    name = os.path.abspath(path)
    if files is None:
        return path.is_file()
    if name not in files.texts and not path.is_file():
        files.texts[name] = None
    return files.texts.get(name, "") is not None


def read_text(path: Path) -> str:
    """The text of a config file: within a sweep, as the sweep first read it."""
    if (files := _active.get()) is None:
        return _read_from_disk(path)
    if (text := files.texts.get(os.path.abspath(path))) is None:
        text = files.texts[os.path.abspath(path)] = _read_from_disk(path)
    return text


def files_under(folder: Path) -> list[Path]:
    """The pinned files in `folder` and below, which may since have left it."""
    files = _active.get()
    start = os.path.abspath(folder) + os.sep
    texts = files.texts.items() if files else ()
    return [folder / name.removeprefix(start) for name, text in texts if text is not None and name.startswith(start)]


def is_dir(folder: Path) -> bool:
    """Whether there is such a config folder, or was when the sweep read a file in it."""
    return folder.is_dir() or bool(files_under(folder.resolve()))


def entries(folder: Path) -> list[Path]:
    """What a config folder holds, with the pinned files and their folders that have since left it."""
    home = folder.resolve()
    return sorted({*folder.glob("*"), *(folder / file.relative_to(home).parts[0] for file in files_under(home))})


def same_settings(stored: str, text: str) -> bool:
    """Whether `stored` is what a sweep would keep of `text`, if that has no secrets."""
    return stored == _rewritten(text, {})


def _read_from_disk(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config file.")
    content = path.read_bytes()
    try:
        return str(yaml.reader.Reader(content).prefix(len(content))).strip("\ufeff\0")
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not text in UTF-8. Save it again in that encoding.") from error


def _scalars(node: yaml.Node, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(node, yaml.MappingNode):
        for name, item in node.value:
            yield from _scalars(item, (*key, name.value))
    elif isinstance(node, yaml.SequenceNode):
        for place, item in enumerate(node.value):
            yield from _scalars(item, (*key, place))
    else:
        yield key, node


def _values(text: str) -> dict[KeyPath, str]:
    return dict(leaves(yaml.load(text, yaml.BaseLoader) or {}))


def _hidden_values(text: str, secrets: Secrets) -> dict[KeyPath, str]:
    """What to store in place of each secret. One that an override replaces is in the file, though in no job."""
    # Wherever the file's keys belong, they are judged as the user's own arguments are, which may hold anything.
    tree = {"env": {"kwargs": yaml.load(text, yaml.BaseLoader) or {}}}
    hidden = (secrets | find_secrets(tree, tree)).hide(tree)
    plain = dict(leaves(tree))
    return {key[2:]: value for key, value in leaves(hidden) if value != plain[key]}


def _rewritten(text: str, values: Mapping[KeyPath, str]) -> str:
    """The file with some values replaced and all others as they were typed. Of its comments, only Hydra's stay."""
    header = re.findall(r"(?m)^\s*#\s*@package.*\n", re.split(r"(?m)^\s*[^#\s]", text, maxsplit=1)[0] + "\n")
    if (root := yaml.compose(text)) is None:
        return "".join(header)
    for key, node in _scalars(root):
        if key in values:
            node.tag = "tag:yaml.org,2002:str"
            node.value = values[key]
            node.style = '"'
        elif not (node.value or node.style):
            node.value = "null"
    return "".join([*header, yaml.serialize(root, allow_unicode=True, width=1 << 30)])
