"""TensorBoard, a user's own Lightning loggers, and several at once."""

import csv
import json
import sys

import pytest

import rlrun
from rlrun.config.compose import compose

pytest.importorskip("tensorboard", reason='needs ".[tensorboard]"')

TINY = ["total_steps=256", "env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=1", "trainer.backend=torch"]
TINY += ["trainer.log_every=64"]
MINE = """
import json, lightning
from lightning.pytorch.loggers import Logger

class Diary(Logger):
    name, version = "diary", 0

    def __init__(self, save_dir, fails=(), api_key=None):
        self.file, self.fails = f"{save_dir}/diary.jsonl", fails
        assert api_key in (None, 2 * ("hunter" + "2"))  # the run keeps a copy of this file

    def note(self, call, *what):
        if call in self.fails:
            raise ConnectionError("the server is gone")
        with open(self.file, "a") as file:
            print(json.dumps([call, *what]), file=file)

    def log_hyperparams(self, params): self.note("params", params)
    def log_metrics(self, metrics, step=None): self.note("metrics", metrics, step)
    def finalize(self, status): self.note("finalize", status)
    def save(self): self.note("save")

    @property
    def experiment(self): self.note("experiment")

class Peek(lightning.Callback):
    def on_train_end(self, trainer, module):
        assert trainer.logger is trainer.loggers[0]
        for logger in trainer.loggers:
            logger.log_metrics({"peek": len(trainer.loggers)}, step=256)
        if isinstance(trainer.logger, lightning.pytorch.loggers.TensorBoardLogger):
            trainer.logger.experiment.add_scalar("direct", 7, 256)
"""
DIARY = "logger.id=./mine.py:Diary"


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)


def diary(folder, call):
    entries = map(json.loads, (folder / "diary.jsonl").read_text().splitlines())
    return [entry[1:] for entry in entries if entry[0] == call]


def board(folder):
    """What TensorBoard's own reader finds."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder / "tensorboard"), {"scalars": 0}).Reload()


def column(folder, key):
    return [(event.step, pytest.approx(event.value, rel=1e-6)) for event in board(folder).Scalars(key)]


@pytest.mark.real_pictures
def test_each_of_several_loggers_gets_every_row_once_the_config_and_the_status(train, cli):
    secret = "logger.kwargs.api_key=hunter2hunter2"
    loggers = ["logger=[custom,tensorboard]", DIARY, secret, "logger.others=[lightning.pytorch.loggers:CSVLogger]"]
    run = train(*TINY, *loggers, "trainer.callbacks=[./mine.py:Peek]")
    rows = [[{key: value for key, value in row.items() if key != "step"}, row["step"]] for row in run.history]
    *logged, peek, last_row, (final, step) = diary(run.dir, "metrics")
    assert [*logged, last_row] == rows and peek == [{"peek": 3}, 256] and column(run.dir, "direct") == [(256, 7)]
    assert (final["eval/mean_return"], step) == (run.record["eval"]["mean_return"], 256)
    ((params,),) = diary(run.dir, "params")
    assert params["algo"]["epochs"] == 1 and diary(run.dir, "finalize") == [["success"]]
    with (run.dir / "lightning_logs/version_0/metrics.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file) if row["loss/entropy"]] == [64, 128, 192, 256]

    assert "logger.kwargs.api_key holds a secret" in cli("resume", run.dir, "total_steps=384").stderr
    (run.dir / "checkpoints/last.ckpt").unlink()  # as after a kill, rows are logged a second time
    assert cli("resume", run.dir, "total_steps=384", secret).returncode == 0
    assert [(row["step"], row["loss/entropy"]) for row in run.history] == column(run.dir, "loss/entropy")
    events = board(run.dir)
    assert events.Tensors("status/text_summary")[-1].tensor_proto.string_val[0].strip() == b"finished"
    assert events.Images("curve") and b"algo.epochs" in b"".join(events.PluginTagToContent("hparams").values())
    assert "total_steps: 384" in (run.dir / "tensorboard/hparams.yaml").read_text()
    assert not any(b"hunter2" in path.read_bytes() for path in run.dir.rglob("*") if path.is_file())
    assert not (run.dir / "wandb").exists()


@pytest.mark.parametrize("fails", ["experiment", "params,metrics,save,finalize"])
def test_a_logger_that_raises_costs_neither_the_run_nor_the_other_loggers(train, capfd, fails):
    run = train(*TINY, "logger=[tensorboard,custom]", DIARY, f"logger.kwargs.fails=[{fails}]")
    assert run.status == "finished" and len(column(run.dir, "loss/entropy")) == 4
    assert capfd.readouterr().err.count("Diary: ConnectionError: the server is gone (mine.py, line") == 1


def test_a_run_that_faults_is_finalised_as_failed(train):
    run = train(*TINY, "logger=custom", DIARY, "optim.lr=1e30", "guards.max_skipped_updates=0")
    assert run.status == "failed" and diary(run.dir, "finalize") == [["failed"]]


@pytest.mark.slow
def test_a_resume_may_choose_other_loggers_and_needs_no_file_of_one_that_it_drops(train, cli, tmp_path):
    run = train(*TINY, "logger=custom", DIARY)
    (tmp_path / "mine.py").unlink()
    assert cli("eval", run.dir).returncode == 0
    (run.dir / "code" / "mine.py").unlink()
    assert "there is no file" in cli("resume", run.dir, "total_steps=320").stderr
    assert cli("resume", run.dir, "total_steps=320", "logger=tensorboard").returncode == 0
    assert [step for step, _ in column(run.dir, "loss/entropy")] == [320]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["logger=custom"], "needs logger.id"),
        (["logger=[custom,wandb]"], "needs logger.id"),
        (["logger=[none,wandb]"], "cannot stand in a list"),
        (["logger=[wandb,tensorbord]"], "Did you mean tensorboard"),
        (["logger=custom", "logger.id=collections:OrderedDict"], "must be a lightning.pytorch.loggers.Logger"),
        (["logger=custom", DIARY, "logger.kwargs.fail=1"], "Did you mean fails"),
    ],
)
def test_a_logger_that_cannot_be_built_is_refused(train, tmp_path, overrides, message):
    with pytest.raises(rlrun.UsageError, match=message):
        train(*TINY, *overrides)
    assert not (tmp_path / "run0").exists()


def test_a_missing_tensorboard_names_its_extra(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(rlrun.UsageError, match=r"\[tensorboard\]"):
        train("logger=tensorboard")


@pytest.mark.parametrize("names", ["wandb", "tensorboard", "wandb,tensorboard", "tensorboard,wandb", ""])
def test_a_list_of_options_turns_on_exactly_those(names):
    logger = compose([f"logger=[{names}]"]).config.logger
    assert {name for name in ("wandb", "tensorboard") if logger.uses(name)} == set(filter(None, names.split(",")))


@pytest.mark.slow
def test_the_jobs_of_a_sweep_on_two_ranks_each_log_once(spawn, tmp_path):
    from tests.runs.wandb_mock import read_offline

    settings = ["logger=[wandb,tensorboard,custom]", DIARY, "trainer.callbacks=[./mine.py:Peek]", "trainer.devices=2"]
    sweep = spawn("-m", *TINY, *settings, "seed=0,1", "trainer.accelerator=cpu", "hydra.sweep.dir=s")
    assert sweep.wait(600) == 0, sweep.stdout.read()
    for job in (tmp_path / "s/0", tmp_path / "s/1"):
        assert [step for step, _ in column(job, "loss/entropy")] == [128, 256]
        assert diary(job, "finalize") == [["success"]] and len(list(job.glob("tensorboard/events*"))) == 1
    assert [run.column("peek") for run in read_offline(tmp_path / "s")] == [[(256, 3)]] * 2
