"""Sweeps through Hydra's launchers. Slurm is played by four small scripts."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlrun.errors import UsageError

needs_submitit = pytest.mark.skipif(not importlib.util.find_spec("submitit"), reason='needs ".[slurm]"')
LOCAL = "hydra/launcher=submitit_local"

# Runs the script's one job in the background as job 77, and again when it asks to be requeued.
SBATCH = """#!/bin/bash
cp "$1" submitted.sh
export SLURM_JOB_ID=77 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_JOB_NUM_NODES=1
setsid bash -c 'bash submitted.sh; while rm requeued; do bash submitted.sh; done' >slurm.log 2>&1 &
echo Submitted batch job 77
"""
SRUN = """#!/bin/bash
while [[ $1 != *python* ]]; do shift; done
exec "$@"
"""
SCONTROL = "#!/bin/bash\n[ $1 = requeue ] && touch requeued\n"
SACCT = "#!/bin/bash\necho 'JobID|State|NodeList'; echo '77|RUNNING|here'\n"
# An array of two. A task that is requeued waits for the file `go`, and `states` is what sacct says.
SBATCH_ARRAY = """#!/bin/bash
cp "$1" submitted.sh
echo submitted >>submissions
export SLURM_ARRAY_JOB_ID=77 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_JOB_NUM_NODES=1
for task in 0 1; do
  SLURM_ARRAY_TASK_ID=$task SLURM_JOB_ID=7$task setsid bash -c 'bash submitted.sh
    if [ $SLURM_ARRAY_TASK_ID = 1 ]; then until [ -e go ]; do sleep 0.1; done; bash submitted.sh; fi' >>slurm.log 2>&1 &
done
echo Submitted batch job 77
"""
SACCT_ARRAY = "#!/bin/bash\necho 'JobID|State|NodeList'; cat states; echo asked >>asked\n"
# Any number of arrays of up to MAX_ARRAY_SIZE jobs, each under a new id.
SBATCH_LIMITED = """#!/bin/bash
last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
if [ "${last:-0}" -ge "${MAX_ARRAY_SIZE:-1001}" ]; then
  echo 'sbatch: error: Batch job submission failed: Invalid job array specification' >&2; exit 1
fi
echo "$(grep -o -- '--array=.*' "$1")" >>submissions
id=$(wc -l <submissions)
cp "$1" $id.sh
export SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_JOB_NUM_NODES=1
for task in $(seq 0 ${last:-0}); do
  array=${last:+SLURM_ARRAY_JOB_ID=$id SLURM_ARRAY_TASK_ID=$task}
  env $array SLURM_JOB_ID=$id setsid bash $id.sh >>slurm.log 2>&1 &
done
echo Submitted batch job $id
"""


@pytest.fixture
def slurm(bench, monkeypatch):
    folder = bench.root / "bin"
    folder.mkdir()
    for name, text in {"sbatch": SBATCH, "srun": SRUN, "scontrol": SCONTROL, "sacct": SACCT}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@needs_submitit
def test_submitit_local_runs_jobs_and_lists_failures(bench, capsys):
    assert bench.run(LOCAL, "env.kwargs.do=fault,finish") == 1
    assert bench.statuses() == ["failed", "finished"]
    assert "failed: The reward is NaN." in capsys.readouterr().out


@needs_submitit
@pytest.mark.slow
def test_a_slurm_job_that_is_requeued_saves_and_resumes(bench, slurm):
    options = ["hydra.launcher.partition=short", "trainer.threads=3"]
    sweep = bench.spawn("hydra/launcher=submitit_slurm", "env.kwargs.do=wait", *options)
    bench.wait_until(bench.notes)
    (start,) = bench.notes()
    for pid in (start["pids"][0], start["parent"]):  # Slurm warns every process of the job
        os.kill(pid, signal.SIGUSR2)
    assert sweep.wait(120) == 0
    assert [start["resumed"] for start in bench.notes()] == [False, True]
    assert len(bench.notes("ends")) == 2
    script = (bench.root / "submitted.sh").read_text()
    assert "--partition=short" in script
    assert "--cpus-per-task=3" in script


@needs_submitit
@pytest.mark.parametrize("state", ["CANCELLED by 1000", "SUSPENDED"])
@pytest.mark.slow
def test_a_cancelled_or_suspended_job_does_not_cost_its_requeued_sibling(bench, slurm, state):
    (bench.root / "bin/sbatch").write_text(SBATCH_ARRAY)
    (bench.root / "bin/sacct").write_text(SACCT_ARRAY)
    (bench.root / "states").write_text("77_0|RUNNING|a\n77_1|RUNNING|b\n")
    sweep = bench.spawn("hydra/launcher=submitit_slurm", "env.kwargs.do=wait", "seed=0,1")
    try:
        bench.wait_until(lambda: len(bench.notes()) == 2 and bench.statuses() == ["running"] * 2)
        first, second = sorted(bench.notes(), key=lambda start: start["job"])
        sweep.send_signal(signal.SIGHUP)  # nor does a lost connection
        os.kill(second["parent"], signal.SIGUSR2)
        os.kill(first["parent"], signal.SIGSTOP if state == "SUSPENDED" else signal.SIGKILL)
        (bench.root / "states").write_text(f"77_0|{state}|a\n77_1|PENDING|\n")
        bench.wait_until(lambda: bench.run_json(1)["status"] == "interrupted")
        if state == "SUSPENDED":
            (bench.root / "asked").unlink()
            bench.wait_until((bench.root / "asked").exists)
            with pytest.raises(subprocess.TimeoutExpired):
                sweep.wait(20)  # submitit alone gives up after 15 seconds
            os.kill(first["parent"], signal.SIGCONT)
        else:
            bench.wait_until(lambda: bench.statuses()[0] == "failed")
            assert bench.jobs()[0]["cause"] == "Slurm ended job 77_0: CANCELLED by 1000."
        assert bench.statuses()[1] == "running"
    finally:
        (bench.root / "go").touch()
    assert sweep.wait(180) == (state != "SUSPENDED")
    assert bench.statuses() == ["finished" if state == "SUSPENDED" else "failed", "finished"]
    assert [start["resumed"] for start in bench.notes() if start["job"] == "1"] == [False, True]
    assert (bench.root / "submissions").read_text() == "submitted\n"


@needs_submitit
def test_a_grid_over_max_array_size_is_several_arrays_that_share_the_parallelism(bench, slurm, monkeypatch):
    (bench.root / "bin/sbatch").write_text(SBATCH_LIMITED)
    monkeypatch.setenv("MAX_ARRAY_SIZE", "2")
    secret = "env.kwargs.api_key=hunter2hunter2"
    assert (
        bench.run("hydra/launcher=submitit_slurm", "seed=range(4)", "hydra.launcher.array_parallelism=2", secret) == 0
    )
    assert bench.statuses() == ["finished"] * 4
    assert (bench.root / "submissions").read_text().split() == ["--array=0-1%1"] * 2
    assert {start["settings"]["env.kwargs.api_key"] for start in bench.notes()} == {"hunter2hunter2"}


@needs_submitit
def test_a_job_that_slurm_ends_as_preempted_is_submitted_again_and_resumes(bench, slurm, monkeypatch):
    """It is the second of an array, whose first has finished."""
    (bench.root / "bin/sbatch").write_text(SBATCH_LIMITED)
    (bench.root / "bin/sacct").write_text(SACCT_ARRAY)
    (bench.root / "states").write_text("1_0|RUNNING|a\n1_1|RUNNING|a\n")
    monkeypatch.setattr("rlrun.sweep.cluster.PREEMPTED_SECONDS", 0.5)
    stored = []

    def starts():
        return [start for start in bench.notes() if start["job"] == "1"]

    def preempt():
        bench.wait_until(lambda: starts() and bench.statuses() == ["finished", "running"])
        files = [path for path in bench.folder.rglob("*") if path.is_file() and path.name not in ("run.json", "draft")]
        try:
            stored.extend(path.read_bytes() for path in files if path.suffix not in (".draft", ".partial"))
        finally:
            os.kill(starts()[0]["parent"], signal.SIGKILL)
            (bench.root / "states").write_text("1_0|COMPLETED|a\n1_1|PREEMPTED|a\n2|RUNNING|a\n")

    with ThreadPoolExecutor() as pool:
        pool.submit(preempt)
        overrides = ["env.kwargs.do=finish,wait", "env.kwargs.token=hunter2hunter2"]
        assert bench.run("hydra/launcher=submitit_slurm", *overrides) == 0
    assert [start["resumed"] for start in starts()] == [False, True] and len(bench.notes()) == 3
    assert stored and b"hunter2" not in b"".join(stored)  # in no ticket or pickle, while they existed


@needs_submitit
def test_what_sbatch_refuses_is_reported(bench, slurm, capsys):
    (bench.root / "bin/sbatch").write_text("#!/bin/sh\necho 'sbatch: error: invalid partition' >&2\nexit 1\n")
    assert bench.run("hydra/launcher=submitit_slurm") == 1
    assert "invalid partition" in capsys.readouterr().out


@needs_submitit
@pytest.mark.slow
def test_a_lost_worker_fails_its_own_job_only(bench, monkeypatch):
    monkeypatch.setattr("rlrun.sweep.worker.SILENCE_SECONDS", 5.0)
    assert bench.run(LOCAL, "env.kwargs.do=kill_parent,slow,finish") == 1
    assert bench.statuses() == ["failed", "finished", "finished"]


@needs_submitit
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_submitit_local_jobs_save_and_end_with_their_sweep(bench, number):
    sweep = bench.spawn(LOCAL, "env.kwargs.do=wait")
    bench.wait_until(bench.notes)
    os.killpg(sweep.pid, number)
    sweep.wait()
    bench.wait_until(lambda: not bench.survivors(), 30)
    assert bench.run_json(0)["status"] == "interrupted"
    assert bench.resume("hydra/launcher=basic") == 0


@needs_submitit
@pytest.mark.slow
def test_a_search_can_use_a_launcher(bench):
    pytest.importorskip("optuna")
    assert bench.run(LOCAL, "hydra/sweeper=optuna", "optim.lr=interval(1e-4,1e-2)", "hydra.sweeper.n_trials=3") == 0
    assert bench.statuses() == ["finished"] * 3


@pytest.mark.parametrize(("launcher", "extra"), [("ray", "ray"), ("submitit_slurm", "slurm")])
def test_a_missing_launcher_names_its_extra(bench, monkeypatch, launcher, extra):
    monkeypatch.setattr("rlrun.sweep.cluster._installed", lambda _: False)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{extra}\]"'):
        bench.run(f"hydra/launcher={launcher}")


@pytest.mark.slow
def test_a_real_sweep_runs_on_a_local_ray_cluster(real, monkeypatch):
    """Ray listens on every interface, so it gets a network of its own."""
    pytest.importorskip("ray", reason='needs pip install ".[ray]"')
    monkeypatch.setenv("HOME", str(real.root))  # Ray keeps a token there
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    overrides = ["hydra/launcher=ray", "seed=0,1", "total_steps=512", "logger=none", "hydra.sweep.dir=s"]
    ended = subprocess.run([*isolated, sys.executable, "-m", "rlrun", "-m", *overrides], timeout=500)
    assert ended.returncode == 0
    assert [real.run_json(job)["status"] for job in (0, 1)] == ["finished"] * 2
    real.wait_until(lambda: not real.survivors(), 30)
