import json

import psutil
import pytest
import torch

from tests import toys

TWO = ["trainer.devices=2", "trainer.accelerator=cpu"]
ON_RANK_ONE = """
import sys
import lightning, torch
from tests.envs import toy_envs

RANK_ONE = sys.argv[0].endswith("rank.py")

def make(fault):
    return toy_envs.Faulty(fault, at=45 if RANK_ONE else -1)

class Ranked(lightning.Callback):
    def on_train_batch_end(self, trainer, pl_module, *_):
        first, second = pl_module.all_gather(torch.nn.utils.parameters_to_vector(pl_module.parameters()))
        assert torch.equal(first, second)
        ranks = pl_module.all_gather(torch.tensor(trainer.global_rank)).tolist()
        assert ranks == [0, 1] and trainer.world_size == 2 and trainer.strategy.broadcast(trainer.global_rank) == 0
        assert trainer.strategy.reduce(torch.tensor(3), reduce_op=torch.distributed.ReduceOp.SUM) == 6
        pl_module.log("leaders", trainer.is_global_zero, reduce_fx="sum")
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ranked.py").write_text(ON_RANK_ONE)
    return tmp_path / "ranked.py"


def test_two_ranks_stay_equal_and_learn_and_one_is_global_zero(train, file):
    callbacks = f"trainer.callbacks=[{file}:Ranked,{{id:ModelCheckpoint,kwargs:{{every_n_train_steps:5}}}}]"
    uneven = ["algo.whole_episodes=true", "algo.rollout_steps=32", "algo.target_kl=0.02", "model.normalize_obs=true"]
    run = train(*TWO, callbacks, *uneven, "total_steps=20000", "algo.epochs=3", "trainer.log_every=1")
    assert {row["leaders"] for row in run.history} == {1}
    assert len(list((run.dir / "checkpoints" / "lightning").iterdir())) == 1
    assert run.record["eval"]["mean_return"] > 150
    stored = torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)
    assert stored["state_dict"]["policies.0.normalizer_list.0.moments"][0, 0] == run.record["steps"]
    seeds = [copy["seed"] for rank in stored["ranks"] for copy in rank["collector"]["envs"]["copies"]]
    assert len(set(seeds)) == 16


@pytest.mark.slow
def test_two_ranks_resume_exactly(train, cli):
    common = [*TWO, "algo=a2c", "optim.schedule=constant"]
    whole, halves = train(*common, "total_steps=1280"), train(*common, "total_steps=640")
    assert cli("resume", halves.dir, "total_steps=1280").returncode == 0
    assert toys.same_weights(whole, halves)


@pytest.mark.parametrize(("fault", "code"), [("nan_obs", "obs_not_finite"), ("dies", "rank_died")])
@pytest.mark.slow
def test_a_fault_on_rank_one_stops_both_and_names_it(train, file, capfd, fault, code):
    before = psutil.Process().children(recursive=True)
    run = train(*TWO, "algo=a2c", f"env.id={file}:make", f"env.kwargs.fault={fault}")
    record = json.loads((run.dir / "run.json").read_text())["fault"]
    assert (run.exit_code, record["code"], record["rank"]) == (3, code, 1)
    assert capfd.readouterr().err.count("where  rank 1") == 1
    assert psutil.Process().children(recursive=True) == before
