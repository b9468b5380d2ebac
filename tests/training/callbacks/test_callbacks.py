import collections
import csv
import json
import weakref

import lightning
import pytest
import torch
import torchmetrics

import rlrun
from rlrun.config.compose import compose
from rlrun.training.callbacks.users import build_callbacks
from tests import toys

SMALL = ["algo=a2c", "env.num_envs=2", "algo.rollout_steps=16", "total_steps=320", "optim.schedule=constant"]
HERE = "tests.training.callbacks.test_callbacks"


class Shrink(lightning.Callback):
    """What it does hangs on its state, on the counters and on the metrics of earlier iterations."""

    def __init__(self, stop_after=None, fail=False):
        self.stop_after, self.fail, self.calls = stop_after, fail, 0

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        assert batch_idx == trainer.global_step == self.calls == pl_module.steps // 32
        factor = 1 - 1e-3 * self.calls - 1e-4 * float(trainer.callback_metrics.get("loss/value", 0)) % 0.01
        with torch.no_grad():
            next(pl_module.policy().parameters()).mul_(factor)

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.calls += 1
        assert trainer.callback_metrics["step"] == pl_module.steps
        pl_module.log_dict({"mine/calls": torch.tensor(self.calls)})
        trainer.should_stop = self.calls == self.stop_after
        if self.fail:
            raise ValueError("no good")

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


class Gradients(lightning.Callback):
    def on_after_backward(self, trainer, pl_module):
        raise AssertionError


def test_a_batch_is_an_iteration_and_a_resume_is_exact(train, cli):
    settings = [*SMALL, f"trainer.callbacks=[{HERE}:Shrink]", "trainer.log_every=32"]
    whole, half = train(*settings), train(*settings, "total_steps=160")
    assert cli("resume", half.dir, "total_steps=320").returncode == 0
    first, second = toys.weights(whole.dir), toys.weights(half.dir)
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert [row.get("mine/calls") for row in whole.history] == list(range(1, 11))


def test_should_stop_finishes_the_run_for_good(train, cli):
    run = train(*SMALL, f"trainer.callbacks=[{{_target_:{HERE}.Shrink,stop_after:3}}]")
    assert (run.status, run.record["steps"], run.history[-1]["step"]) == ("finished", 96, 96) and run.record["eval"]
    assert "already finished" in cli("resume", run.dir).stdout
    assert json.loads(cli("resume", run.dir, "total_steps=352", "--json").stdout)["steps"] == 352


def test_lightnings_own_callbacks_act_on_evaluations(train):
    stopping = "{id:EarlyStopping,kwargs:{monitor:eval/return,mode:max,patience:2,min_delta:1000}}"
    saving = "{id:ModelCheckpoint,kwargs:{monitor:eval/return,mode:max,filename:mine}}"
    run = train(*SMALL, f"trainer.callbacks=[{saving},{stopping}]", "eval.episodes=1", "eval.every=64")
    assert (run.status, run.record["steps"]) == ("finished", 3 * 64)
    assert (run.dir / "checkpoints" / "lightning" / "mine.ckpt").exists()


class Saving(lightning.Callback):
    def on_save_checkpoint(self, trainer, pl_module, checkpoint):
        checkpoint["mine"] = 1


class Reducing(lightning.Callback):
    def __init__(self):
        self.total = torchmetrics.SumMetric()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        for reduce_fx in ("mean", "sum", torch.max, min):
            pl_module.log(getattr(reduce_fx, "__name__", reduce_fx), batch_idx, reduce_fx=reduce_fx, prog_bar=True)
        pl_module.log("weighted", batch_idx % 2, batch_size=1 + 2 * (batch_idx % 2))
        pl_module.log("private", 1, logger=False)
        self.total.update(batch_idx)
        pl_module.log("metric", self.total)

    def on_validation_end(self, trainer, pl_module):
        pl_module.log("seen", trainer.callback_metrics["eval/return"])


class Closing(lightning.Callback):
    def __init__(self, name="count", stop=False):
        self.name = name
        self.stop = stop

    def on_train_batch_end(self, trainer, pl_module, *_):
        assert trainer.training
        pl_module.log(self.name, 1, on_step=False, on_epoch=True, reduce_fx="sum")

    def on_validation_end(self, trainer, pl_module):
        assert trainer.validating
        trainer.should_stop = self.stop

    def on_train_epoch_end(self, trainer, pl_module):
        pl_module.log("closing", trainer.callback_metrics[self.name])


EVALUATED = [*SMALL, "eval.episodes=1", "eval.every=64", "total_steps=128"]


@pytest.mark.parametrize(("stop", "closing"), [(False, [None, 2]), (True, [2])])
def test_what_is_logged_as_the_epoch_ends_stands_in_the_last_row(train, stop, closing):
    run = train(*EVALUATED, f"trainer.callbacks=[{{_target_:{HERE}.Closing,stop:{stop}}}]")
    assert [row.get("closing") for row in run.history] == closing


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (f"{{_target_:{HERE}.Closing,name:step}}", "would replace the run's own metric"),
        (f"{{_target_:{HERE}.Closing,name:loss/value}}", "would replace the run's own metric"),
        ("{id:ModelCheckpoint,kwargs:{monitor:val_loss}}", "could not find the monitored key"),
    ],
)
def test_a_wrong_name_of_a_metric_stops_the_run(train, callback, words):
    assert words in train(*EVALUATED, f"trainer.callbacks=[{callback}]").record["fault"]["message"]


@pytest.mark.parametrize("bar", ["RichProgressBar", "TQDMProgressBar"])
def test_what_is_logged_is_reduced_as_asked_and_stands_in_the_row_of_its_step(train, bar):
    evaluated = ["eval.episodes=1", "eval.every=64", "total_steps=128"]
    run = train(*SMALL, *evaluated, f"trainer.callbacks=[{HERE}:Reducing,{bar}]")
    columns = [[row[key] for row in run.history] for key in ("mean", "sum", "max", "min", "weighted", "metric")]
    assert columns == [[0.5, 2.5], [1, 5], [1, 3], [0, 2], [0.75, 0.75], [1, 5]] and run.status == "finished"
    assert all(row["seen"] == row["eval/return"] and "private" not in row for row in run.history)


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (f"{HERE}:Gradients", "defines on_after_backward, which rlrun never calls"),
        (f"{HERE}:Saving", "defines on_save_checkpoint.*state_dict"),
        (f"{HERE}:Reducing", "with eval.episodes=0 there is none"),
        ("{id:EarlyStopping,kwargs:{monitor:train/return}}", "with eval.episodes=0 there is none"),
        ("{id:ModelCheckpoint,kwargs:{monitor:train/return}}", "with eval.episodes=0 there is none"),
        ("{id:EarlyStopping,kwargs:{monitor:step,check_on_train_epoch_end:true}}", "a whole run is one epoch"),
        ("{id:ModelPruning,kwargs:{pruning_fn:l1_unstructured}}", "needs Lightning's own optimisation"),
        ("{id:ModelCheckpoint,kwargs:{every_n_epochs:2}}", "a whole run is one epoch"),
        ("{id:Timer,kwargs:{duration:'00:00:00:05',interval:epoch}}", "a whole run is one epoch"),
    ],
)
def test_a_callback_that_would_not_do_its_job_is_refused(callback, words):
    with pytest.raises(rlrun.UsageError, match=words):
        build_callbacks(compose(["eval.episodes=0", f"trainer.callbacks=[{callback}]"]).config)


def test_a_callbacks_error_is_named(train):
    run = train(*SMALL, f"trainer.callbacks=[{{_target_:{HERE}.Shrink,fail:true}}]")
    assert "Shrink.on_train_batch_end() raised ValueError: no good (test_callbacks.py" in run.record["fault"]["message"]
    assert run.exit_code == 3
    with pytest.raises(rlrun.UsageError, match=r"Subclass lightning\.Callback"):
        train(*SMALL, "trainer.callbacks=[collections:Counter]")


class Tally(lightning.Callback):
    def setup(self, *_, **__):
        self.seen = collections.Counter()

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.seen[frozenset("a")] += 1
        pl_module.log("mine/seen", self.seen.total())

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


class Released(lightning.Callback):
    def on_train_start(self, trainer, pl_module):
        self.frames = lambda: None
        step = pl_module.envs.step

        def checked(*arguments):
            assert self.frames() is None
            return step(*arguments)

        pl_module.envs.step = checked

    def on_train_batch_end(self, trainer, pl_module, *_):
        frames = pl_module.latest.rollouts["policy"].obs["obs"]
        self.frames = weakref.ref(frames if frames.base is None else frames.base)


def test_state_returns_to_its_class_after_setup_and_as_it_was(train, cli):
    saving = "{id:ModelCheckpoint,kwargs:{monitor:step,mode:max,save_top_k:2,save_last:true}}"
    evaluated = ["eval.episodes=1", "eval.every=64", "trainer.log_every=32"]
    run = train(*SMALL, *evaluated, "total_steps=128", f"trainer.callbacks=[{HERE}:Tally,{saving}]")
    assert cli("resume", run.dir, "total_steps=256", f"trainer.callbacks=[{saving},{HERE}:Tally]").returncode == 0
    assert json.loads((run.dir / "metrics.jsonl").read_text().splitlines()[-1])["mine/seen"] == 8
    kept = {path.stem.rpartition("=")[2] for path in (run.dir / "checkpoints" / "lightning").iterdir()}
    assert kept == {"192", "256", "last"}


def test_the_rate_monitor_logs_at_the_env_steps_of_the_rows(train):
    logger = ["logger=custom", "logger.id=lightning.pytorch.loggers:CSVLogger", "trainer.log_every=96"]
    run = train(*SMALL, *logger, "optim.schedule=linear", "eval.every=null", "trainer.callbacks=[LearningRateMonitor]")
    rows = list(csv.DictReader(next(run.dir.rglob("metrics.csv")).read_text().splitlines()))
    name = next(key for key in rows[0] if key.startswith("lr-"))
    logged = {int(row["step"]): float(row[name]) for row in rows if row[name] and row["step"] != "0"}
    assert logged == pytest.approx({row["step"]: row["train/lr"] for row in run.history[:-1]})


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_the_rollout_before_is_gone_while_the_next_is_collected(train, backend):
    run = train(*SMALL, f"trainer.backend={backend}", f"trainer.callbacks=[{HERE}:Released]")
    assert run.status == "finished" and rlrun.load_policy(run.dir)
