import json

import numpy as np
import pytest
import torch

import rlrun
from rlrun.collect.actor import TorchActor
from rlrun.collect.instances import Generated, OwnInstances
from rlrun.collect.problem_collector import ProblemCollector
from rlrun.collect.rollout import Targets, make_batch
from rlrun.envs.routing.atsp import ATSP
from rlrun.envs.routing.cvrp import CVRP
from rlrun.envs.routing.tsp import TSP
from rlrun.errors import UsageError
from tests import graph_toys
from tests.collect.test_decoding import make_policy
from tests.graph_toys import TINY, PickTwo

SMALL = [*TINY, "env.num_envs=4", "env.num_starts=2"]
GREEDY = ["algo=reinforce", "algo.baseline=greedy_rollout", "algo.baseline_every=1", "algo.baseline_instances=8"]


def weights(run):
    return torch.load(run.dir / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize("form", ["by_call", "list", "padded"])
def test_a_problem_whose_size_varies_is_learnt(train, form):
    settings = [f"env.kwargs.form={form}", "env.forced_starts=false", "optim.lr=1e-2", "optim.warmup_iterations=0"]
    run = train(*graph_toys.problem("PickTwo", *settings, "total_steps=720", "eval.final_episodes=50"))
    test = PickTwo(6, form).test_set(50)
    values = [nodes[real] for nodes, real in zip(*test.values(), strict=True)] if form == "padded" else test
    optimum = np.mean([np.sort(each.ravel())[-2:].sum() for each in values])
    assert 0.97 * optimum < run.metrics["eval/mean_return"] < optimum + 1e-6


def test_joined_sizes_have_the_log_probabilities_that_they_were_sampled_with():
    class Mixed(CVRP):
        def generate(self, count, rng):
            return [CVRP(3 + index % 3).generate(1, rng)[0] for index in range(count)]

    policy = make_policy(CVRP(5))
    rollout = (
        ProblemCollector(Generated(Mixed, [5]), policy, 6, 2, np.random.default_rng(0)).collect().rollouts["policy"]
    )
    batch = make_batch(rollout, Targets(rollout.rewards))
    again = TorchActor(policy).decide(batch).distribution.log_prob(torch.as_tensor(batch.actions)).detach()
    assert sorted(batch.static["obs.node_mask"].sum(1)) == [4, 4, 5, 5, 6, 6] and again.isfinite().all()
    np.testing.assert_allclose(again[batch.valid], batch.log_probs[batch.valid], atol=1e-4)


def test_a_range_draws_every_size_and_is_evaluated_across_it(train, cli):
    source, rng = Generated(TSP, range(4, 7)), np.random.default_rng(0)
    assert {source.draw(2, rng)[0].instances.shape[1] for _ in range(30)} == {4, 5, 6}
    run = train("env=cvrp", *SMALL, *GREEDY, "env.num_nodes=[4,6]", "total_steps=200")
    result = json.loads(cli("eval", run.dir, "--episodes", 6, "--json").stdout)
    alone = json.loads(cli("eval", run.dir, "env.num_nodes=5", "--episodes", 2, "--json").stdout)
    assert list(result["return_by_size"]) == ["4", "5", "6"]
    assert result["return_by_size"]["5"] == pytest.approx(alone["mean_return"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=graph_attn", "env.num_nodes=[9,5]"], "the least and the greatest"),
        (["model=graph_attn", "env.num_nodes=[1,5]"], "between 2 and"),
        (["env.num_nodes=[5,9]"], "needs model=graph_attn"),
    ],
)
def test_bad_ranges_are_refused(train, overrides, message):
    with pytest.raises(UsageError, match=message):
        train("env=tsp", *overrides)


def test_a_loaded_policy_takes_any_size(train):
    policy = rlrun.load_policy(train("env=atsp", *SMALL, "env.num_nodes=5", "total_steps=1").dir)
    rows = [
        {
            "edges": ATSP(size).test_set(1)["edges"][0],
            "action_mask": np.arange(size) == size - 1,
            "current": 0,
            "first": -1,
        }
        for size in (3, 5, 12)
    ]
    assert [policy.act(obs) for obs in rows] == policy.act_batch(rows).tolist() == [2, 4, 11]
    with pytest.raises(ValueError, match="action_mask"):
        policy.act(rows[2] | {"action_mask": np.ones(5)})


@pytest.fixture
def files(tmp_path):
    """20 instances of two sizes, one of them twice, beside a note."""
    folder, rng = tmp_path / "instances", np.random.default_rng(0)
    folder.mkdir()
    small = rng.random((12, 4, 1))
    np.save(folder / "small.npy", small)
    np.save(folder / "again.npy", small[0])
    np.savez(folder / "large.npz", nodes=rng.random((8, 7, 1)))
    (folder / "README.txt").write_text("From the warehouse.")
    return folder


def test_held_out_instances_are_never_trained_on(files):
    def seen(groups):
        return {single.tobytes() for group in groups for single in group.instances}

    source, rng = OwnInstances(PickTwo, 6, files, 0.3), np.random.default_rng(0)
    trained = seen([group for _ in range(30) for group in source.draw(8, rng)])
    validation, test = (seen(source.fixed(99, final)) for final in (False, True))
    assert [len(part) for part in (trained, validation, test, trained | validation | test)] == [14, 3, 3, 20]
    assert "20 different instances of 4 to 7 nodes" in source.describe() and "README.txt" in source.describe()
    source.after_training_on(str(files / "small.npy"), 0.5)
    assert len(seen(source.fixed(99, True))) == 8 + 3


@pytest.mark.parametrize("count", range(2, 9))
def test_the_test_instances_never_choose_the_checkpoint(tmp_path, count):
    np.save(tmp_path / "few.npy", np.random.default_rng(0).random((count, 4, 1)))
    source = OwnInstances(PickTwo, 6, tmp_path / "few.npy", 0.2)
    validation, test = ({one.tobytes() for one in source.fixed(99, final)[0].instances} for final in (False, True))
    assert validation and test and validation.isdisjoint(test)


def test_a_run_on_files_resumes_exactly(train, cli, files):
    settings = graph_toys.problem("OnlyFiles", f"env.instances={files}", "optim.schedule=constant", *GREEDY)
    whole, half = (train(*settings, f"total_steps={steps}") for steps in (192, 96))
    assert cli("resume", half.dir, "total_steps=192").returncode == 0
    torch.testing.assert_close(weights(half), weights(whole), rtol=0, atol=0)
    assert "over 2 held-out instances" in cli("eval", whole.dir).stdout


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 4, 2)), r"holds nodes \[N, 2\], but the problem's instances are nodes \[N, 1\]"),
        (np.full((3, 4, 1), np.nan), "NaN"),
        (np.zeros(5), r"nodes as \[5\]"),
        (np.array([{}]), "no plain arrays"),
    ],
)
def test_a_bad_file_among_good_ones_is_refused(files, array, message):
    np.save(files / "bad.npy", array)
    with pytest.raises(UsageError, match=f"bad.npy.*{message}"):
        OwnInstances(PickTwo, 6, files, 0.2)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("reward", "reward_not_finite"),
        ("raises", "env_raised"),
        ("mask", "no_legal_action"),
        ("instance", "obs_not_finite"),
    ],
)
def test_explain_replays_a_problems_fault_until_it_is_fixed(cli, tmp_path, fault, code):
    settings = graph_toys.problem("Faulty", f"env.kwargs.fault={fault}", "logger=none", "trainer.threads=1")
    assert cli(*settings, "total_steps=9999", f"hydra.run.dir={tmp_path}/run").returncode == 3
    found = json.loads(cli("explain", tmp_path / "run", "--json").stdout)
    assert (found["fault"]["code"], found["reproduced"]) == (code, True)
    fixed = json.loads(cli("explain", tmp_path / "run", "env.kwargs.fault=fixed", "--json").stdout)
    assert not fixed["reproduced"] and "nothing went wrong" in fixed["finding"]


@pytest.mark.slow
def test_an_export_takes_any_size(train, cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = train("env=atsp", *SMALL, "env.num_nodes=5", "total_steps=200", "optim.lr=1e-2", "optim.warmup_iterations=0")
    done = cli("export", run.dir, "--out", tmp_path / "p.onnx", "--probabilities")
    assert done.returncode == 0, done.stderr
    session, policy = runtime.InferenceSession(tmp_path / "p.onnx"), rlrun.load_policy(run.dir)
    for size in (3, 12):
        obs = {"edges": ATSP(size).test_set(9)["edges"].astype(np.float32), "current": np.zeros(9, int)}
        obs |= {"first": obs["current"], "action_mask": np.tile(np.arange(size) > 0, (9, 1)).astype(np.float32)}
        actions, probabilities = session.run(None, obs)
        assert actions.tolist() == policy.act_batch(obs).tolist() and probabilities.shape == (9, size)
