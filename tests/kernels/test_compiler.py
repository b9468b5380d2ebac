"""The cache of compiled code, and CPUs other than this one."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from rlrun.kernels import compiler

SIGNATURE = (numba.float64,)


def doubled(value):
    return 2 * value


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def loads(constants=()):
    """Whether a build came from the cache."""
    built = compiler.build(doubled, SIGNATURE, constants)
    assert built(21.0) == 42
    return bool(built.stats.cache_hits)


def test_code_is_compiled_once_for_each_set_of_constants(cache):
    assert [loads(1), loads(1), loads(2)] == [False, True, False]
    assert len(list(cache.rglob("*.nbc"))) == 2
    assert numba.config.CACHE_DIR == ""


def cut_short(data):
    return data[:50]


def flip_a_bit(data):
    """In machine code, if there is any, where no unpickler would notice."""
    data[data.find(b"\x7fELF") + 60] ^= 0x80
    return data


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.sha256"])
def test_a_damaged_cache_is_rebuilt_before_it_is_used(cache, pattern, damage):
    loads()
    (path,) = cache.rglob(pattern)
    path.write_bytes(damage(bytearray(path.read_bytes())))
    assert [loads(), loads()] == [False, True]


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("a file where the folder should be")
    assert [loads(), loads()] == [False, False]


def test_of_jobs_that_start_together_only_one_compiles(cache):
    code = "import test_compiler; print(test_compiler.loads())"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "NUMBA_CACHE_DIR": str(cache)}
    jobs = [subprocess.Popen([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(job.communicate()[0].strip() for job in jobs) == [b"False", b"True", b"True"]


@pytest.mark.slow
def test_the_kernels_agree_with_torch_on_a_cpu_without_wide_vectors(cache):
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("test_agreement.py"))]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True)
    assert result.returncode == 0, result.stdout.decode()
