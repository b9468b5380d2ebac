"""No planted secret reaches a run's or a sweep's files or the terminal, and compare still tells the runs apart."""

import hashlib
import json
from pathlib import Path

import pytest

import rlrun

MARK = "zq7Planted"
LITERAL = [
    f"env.kwargs.openai_key={MARK}1",
    f"env.kwargs.key={MARK}2",
    f"env.kwargs.pwd={MARK}3",
    f"env.kwargs.url=https://{MARK}4@host/a",
    f"env.kwargs.dsn='Server=db;Pwd={MARK}5;Port=1'",
    f"env.kwargs.headers={{X-Key:{MARK}6}}",
]
EXPORTED = ["env.kwargs.login=${oc.env:PW}", f"hydra.job.env_set.OPENAI_KEY={MARK}8"]
TINY = [f"env.id={Path(__file__).with_name('leaky.py')}:Leaky", "logger=none", "algo=a2c", "env.num_envs=1"]
TINY += ["total_steps=16", "trainer.backend=torch", "eval.episodes=0", "eval.final_episodes=1"]


@pytest.fixture(autouse=True)
def exported(monkeypatch, tmp_path):
    monkeypatch.setenv("PW", f"{MARK}7")
    monkeypatch.chdir(tmp_path)


def leaks(*results):
    files = [path for path in Path().rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()]
    return files + [text for result in results for text in (result.stdout, result.stderr) if MARK in text]


def test_a_run_is_trained_resumed_and_evaluated_without_a_leak(cli, monkeypatch):
    results = [cli(*TINY, *LITERAL, *EXPORTED, "hydra.run.dir=run")]
    refused = cli("resume", "run", "total_steps=32")
    assert (refused.returncode, "holds a secret" in refused.stderr) == (2, True)
    monkeypatch.setenv("OPENAI_KEY", f"{MARK}8")
    results += [cli("resume", "run", "total_steps=32", *LITERAL), cli("eval", "run", "--episodes=1", *LITERAL)]
    assert [result.returncode for result in results] == [0, 0, 0]
    assert "another value" not in results[1].stdout + results[2].stderr
    assert "login: ${oc.env:PW}" in Path("run/config.yaml").read_text()
    monkeypatch.setenv("PW", "another-one")
    assert "env.kwargs.login has another value" in cli("eval", "run", "--episodes=1", *LITERAL).stderr
    monkeypatch.delenv("PW")
    assert "Export PW" in cli("eval", "run", *LITERAL).stderr
    assert "PW, which is not set" in cli("--config", "run/config.yaml").stderr
    assert "holds a secret" in cli("--config", "run/config.yaml", "env.kwargs.login=me").stderr
    assert rlrun.load_policy("run").act([0, 0, 0, 0]) in (0, 1)
    assert not leaks(*results)


@pytest.mark.parametrize("fails", ["building", "stepping"])
def test_an_error_that_names_a_secret_does_not_leak_it(cli, fails):
    arguments = [*TINY, *LITERAL, *EXPORTED, f"env.kwargs.fails={fails}"]
    results = [cli(*arguments), cli("check", *arguments), cli(*LITERAL, f"env.kwargs.pwd='{MARK}9")]
    assert all(result.returncode in (2, 3) for result in results)
    assert "refused" in results[0].stderr
    assert not leaks(*results)
    if fails == "building":
        with pytest.raises(rlrun.UsageError) as caught:
            rlrun.train(arguments)
        assert MARK not in str(caught.value)


def test_runs_that_differ_only_in_a_hidden_value_are_not_pooled(cli):
    for number, (password, seed) in enumerate([("one", 0), ("one", 1), ("two", 2)]):
        rlrun.train([*TINY, f"env.kwargs.pwd={password}", f"seed={seed}", f"hydra.run.dir=runs/{number}"])
    groups = json.loads(cli("compare", "runs", "--json").stdout)["groups"]
    assert sorted(len(group["runs"]) for group in groups) == [1, 2]
    (code,) = json.loads(Path("runs/0/run.json").read_text())["hidden"].values()
    assert code[5:] not in hashlib.sha256(b"one").hexdigest()


@pytest.mark.slow
def test_a_sweep_leaks_nothing(cli):
    swept = f"env.kwargs.token={MARK}a,{MARK}b"
    result = cli("-m", *TINY, *LITERAL, *EXPORTED, swept, "env.vectorization=async", "hydra.sweep.dir=sweep")
    assert result.returncode == 0
    assert not leaks(result)
