"""Everything that rlrun imports is declared in pyproject.toml, in the list that its users get."""

import functools
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# (module, extra) for each late import through rlrun.errors.require.
OPTIONAL = {
    found
    for source in (ROOT / "rlrun").rglob("*.py")
    for found in re.findall(r'\brequire\(\s*"(\w+)[\w.]*",\s*"([\w-]+)"', source.read_text())
}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


installed = functools.cache(packages_distributions)


def providers(module):
    return {canonicalize_name(name) for name in installed().get(module, [module])}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A file for each module that deptry misses without any dependency. An extra counts only for one `require`d."""
    folder = tmp_path_factory.mktemp("deptry")
    config, report = folder / "pyproject.toml", folder / "report.json"
    config.write_text(tomlkit.dumps({"project": PROJECT | {"dependencies": []}}))
    command = [sys.executable, "-m", "deptry", "rlrun", "--config", config, "--json-output", report]
    command += ["--known-first-party", "rlrun", "--optional-dependencies-dev-groups", ",".join(EXTRAS)]
    subprocess.run([*command, "--ignore", "DEP002"], cwd=ROOT, capture_output=True)
    late = {module for module, _ in OPTIONAL}
    return {
        issue["module"]: issue["location"]["file"]
        for issue in json.loads(report.read_text())
        if not (issue["error"]["code"] == "DEP004" and issue["module"] in late)
    }


def test_every_import_is_declared_and_every_dependency_is_imported(imported):
    declared = names(PROJECT["dependencies"])
    assert {module: file for module, file in imported.items() if not providers(module) & declared} == {}
    assert declared - {name for module in imported for name in providers(module)} == set()


@pytest.mark.parametrize("extra", sorted({extra for _, extra in OPTIONAL}))
def test_the_extra_that_an_error_recommends_brings_the_module(extra):
    declared = [Requirement(line) for line in EXTRAS[extra]]
    # imageio[ffmpeg] brings imageio-ffmpeg.
    brought = names(EXTRAS[extra]) | {f"{each.name}-{option}" for each in declared for option in each.extras}
    assert [module for module, named in OPTIONAL if named == extra and not providers(module) & brought] == []


def test_the_pins_lie_within_the_declared_ranges():
    pins = {}
    for pin in map(Requirement, (ROOT / "constraints.txt").read_text().splitlines()):
        pins[canonicalize_name(pin.name)] = [bound.version for bound in pin.specifier]
    assert names(PROJECT["dependencies"]) <= pins.keys()
    for declared in map(Requirement, [*PROJECT["dependencies"], *(line for e in EXTRAS.values() for line in e)]):
        for version in pins.get(canonicalize_name(declared.name), []):
            assert declared.specifier.contains(version, prereleases=True), f"{declared} is pinned at {version}"
    assert any(version.startswith("2.") for version in pins["cloudpickle"]), "the ray extra needs cloudpickle 2"
