import json

import psutil
import pytest
import torch

from tests import toys

TWO = ["trainer.devices=2", "trainer.accelerator=cpu"]
ON_RANK_ONE = """
import os, sys
import torch
from tests.envs import toy_envs

RANK_ONE = sys.argv[0].endswith("rank.py")

def make(fault):
    return toy_envs.Faulty(fault, at=45 if RANK_ONE else -1)

class Spy(torch.optim.Adam):
    def step(self):
        super().step()
        weights = [p.detach() for group in self.param_groups for p in group["params"]]
        torch.save(weights, os.path.join(os.path.dirname(__file__), f"weights{int(RANK_ONE)}.pt"))
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ranked.py").write_text(ON_RANK_ONE)
    return tmp_path / "ranked.py"


def test_two_ranks_stay_equal_and_learn(train, file, tmp_path):
    spy = ["optim=custom", f"optim.id={file}:Spy", "model.normalize_obs=true", "algo.target_kl=0.02"]
    run = train(*TWO, *spy, "total_steps=20000", "algo.epochs=3", "algo.whole_episodes=true", "algo.rollout_steps=32")
    first, second = (torch.load(tmp_path / f"weights{rank}.pt") for rank in (0, 1))
    assert all(map(torch.equal, first, second))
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
