import pytest

from rlrun.compat.cgroups import memory_limit


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "max"}, None),
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max"}, 2000),
        ("5:cpu:/\n4:memory:/elsewhere", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
    ],
)
def test_a_containers_or_a_jobs_limit_is_found(tmp_path, membership, files, limit):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path, tmp_path / "cgroup") == limit
