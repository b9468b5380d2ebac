"""Everything that rlrun imports is declared in pyproject.toml, in the list that its users get."""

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


def providers(module):
    return {canonicalize_name(name) for name in packages_distributions().get(module, [module])}


def undeclared(dependencies, tmp_path):
    """The modules that deptry misses in `dependencies`. An extra counts only for a module that is `require`d."""
    config, report = tmp_path / "pyproject.toml", tmp_path / "report.json"
    config.write_text(tomlkit.dumps({"project": PROJECT | {"dependencies": dependencies}}))
    command = [sys.executable, "-m", "deptry", "rlrun", "--config", config, "--json-output", report]
    command += ["--known-first-party", "rlrun", "--optional-dependencies-dev-groups", ",".join(EXTRAS)]
    subprocess.run([*command, "--ignore", "DEP002"], cwd=ROOT, capture_output=True)
    late = {module for module, _ in OPTIONAL}
    return {
        issue["module"]: issue["location"]["file"]
        for issue in json.loads(report.read_text())
        if not (issue["error"]["code"] == "DEP004" and issue["module"] in late)
    }


def test_every_import_is_declared(tmp_path):
    assert undeclared(PROJECT["dependencies"], tmp_path) == {}


def test_each_dependency_would_be_missed_even_if_another_or_an_extra_brings_it(tmp_path):
    distributions = packages_distributions()
    missed = {canonicalize_name(name) for module in undeclared([], tmp_path) for name in distributions.get(module, [])}
    assert names(PROJECT["dependencies"]) - missed == set()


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
