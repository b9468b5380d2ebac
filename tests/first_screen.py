"""Run the README's commands at a tiny size, as processes in an empty folder: `python first_screen.py PACKAGE`.

.ci/plain-install calls it in an environment without extras. PACKAGE is the folder that rlrun must come from.
"""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from doc_commands import commands, shrunk

import rlrun


def main(package):
    assert Path(rlrun.__file__).parent.samefile(package), f"rlrun comes from {rlrun.__file__}"
    assert not find_spec("pytest"), "this environment has extras"
    found = list(commands(Path(__file__).parent.parent / "README.md"))
    assert found, "the README has no commands"
    with tempfile.TemporaryDirectory() as folder:
        for line, words in found:
            start = words.index("rlrun") + 1
            result = subprocess.run(
                [*words[:start], *shrunk(words[start:])], cwd=folder, capture_output=True, text=True
            )
            assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
    print(f"The README's {len(found)} commands ran from {package}")


if __name__ == "__main__":
    main(sys.argv[1])
