import pytest

from rlrun.errors import UsageError


def started(bench, *keys):
    return [tuple(start["settings"].get(key) for key in keys) for start in bench.notes()]


def test_a_grid_gets_only_the_jobs_that_new_values_bring(bench):
    assert bench.run("optim.lr=1e-3,1e-2", "seed=0,1") == 0
    assert bench.resume("seed=range(3)") == 0
    assert sorted(started(bench, "optim.lr", "seed")[4:]) == [("0.001", "2"), ("0.01", "2")]
    assert bench.resume("optim.lr=0.0010,1e-4") == 0  # the values that are left out stay in the grid
    assert sorted(started(bench, "optim.lr", "seed")[6:]) == [("0.0001", seed) for seed in "012"]
    assert bench.resume("seed=0,1,2") == 0
    assert [job["dir"] for job in bench.jobs()] == [str(number) for number in range(9)]
    assert len(bench.notes()) == 9


@pytest.mark.parametrize(("given", "new"), [([], ["1"]), (["seed=7"], ["0", "1"])])
def test_a_key_that_had_one_value_can_be_swept(bench, given, new):
    assert bench.run("optim=adamw,lion", *given) == 0
    assert bench.resume("seed=0,1") == 0
    assert sorted(started(bench, "optim", "seed")[2:]) == [(name, seed) for name in ("adamw", "lion") for seed in new]


def test_a_grid_does_not_grow_over_secrets(bench):
    assert bench.run("seed=0,1") == 0
    with pytest.raises(UsageError, match="cannot grow"):
        bench.resume("env.kwargs.api_key=zq7Planted41x,zq7Planted42x")


def test_a_bad_value_adds_no_job(bench):
    assert bench.run("seed=0,1") == 0
    before = (bench.folder / "sweep.json").read_text()
    for line, message in [
        ("seed=2,-1", "seed"),
        ("env.id=CartPole-v1,Nope-v0", "Nope"),
        ("seed=interval(0,9)", "list"),
    ]:
        with pytest.raises(UsageError, match=message):
            bench.resume(line)
    assert (bench.folder / "sweep.json").read_text() == before
