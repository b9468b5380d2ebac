import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

import rlrun
from rlrun.envs.spaces.actions import action_layout, shown_action
from rlrun.guards.diagnostics import EnvError
from rlrun.models.distributions import ActionHead
from tests.envs.nested_envs import Order

ORDER, PAIR = "env.id=tests.envs.nested_envs:Order", "env.id=tests.envs.nested_envs:Pair"
SMALL = ["algo.rollout_steps=32", "algo.epochs=2", "algo.gamma=0", "optim.lr=1e-2"]
SPACE = spaces.Tuple((spaces.Discrete(3), spaces.Box(0, 50, (2,)), spaces.Dict(bits=spaces.MultiBinary(2))))


def test_a_mixed_distribution_is_the_product_of_torchs_own():
    layout = action_layout(SPACE)
    outputs = torch.randn(4, 7, generator=torch.Generator().manual_seed(0))
    joint = ActionHead(layout, -0.5)(outputs, None)
    actions = joint.sample(torch.as_tensor(layout.noise(np.random.default_rng(0), 4)))
    choice = distributions.Categorical(logits=outputs[:, :3])
    amounts = distributions.Normal(outputs[:, 3:5], np.exp(-0.5))
    bits = distributions.Bernoulli(logits=outputs[:, 5:])
    log_prob = choice.log_prob(actions[:, 0]) + (amounts.log_prob(actions[:, 1:3]) + bits.log_prob(actions[:, 3:])).sum(
        1
    )
    entropy = choice.entropy() + (amounts.entropy() + bits.entropy()).sum(1)
    torch.testing.assert_close(joint.log_prob(actions), log_prob.float())
    torch.testing.assert_close(joint.entropy(), entropy.float())


def test_a_row_becomes_an_action_of_the_space():
    (action,) = action_layout(SPACE).for_env(np.float32([[2, -0.5, 7, 1, 0]]))
    assert action in SPACE
    assert shown_action(action) == [2, [12.5, 50], {"bits": [1, 0]}]


@pytest.mark.parametrize(
    "mask",
    [
        ([1, 0, 1], None, {"bits": [0, 1]}),
        (np.int8([1, 0, 1]), np.int8([0, 1])),
        [1, 0, 1, 0, 1],
        np.array([1, 0, 1, 1, 0, 1, 1], bool),
    ],
)
def test_a_mask_is_nested_or_joined(mask):
    assert action_layout(SPACE).read_mask(mask).tolist() == [1, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("mask", "said"),
    [
        ([1, 0, 1, 1], "has 4 entries, but 7"),
        (([0, 0, 0], None, None), r"for action\[0\], the action mask leaves no legal"),
        ((None, None, {"bots": [1, 1]}), "the key 'bots'"),
    ],
)
def test_a_bad_mask_names_its_part(mask, said):
    with pytest.raises(EnvError, match=said):
        action_layout(SPACE).read_mask(mask)


def test_a_part_that_no_policy_can_give_is_named():
    with pytest.raises(rlrun.UsageError, match=r"action\.say space Text"):
        action_layout(spaces.Dict(go=spaces.Discrete(2), say=spaces.Text(3)))


def test_a_masked_mixed_action_is_learnt_evaluated_and_loaded(train, cli):
    run = train(ORDER, *SMALL, "algo.epochs=8", "total_steps=3072", "eval.final_episodes=8")
    record = json.loads((run.dir / "run.json").read_text())
    assert (record["status"], record["hardware"]["backend"]) == ("finished", "torch")
    assert record["eval"]["mean_return"] > 5  # of 7; random play gets below 0
    assert json.loads(cli("eval", run.dir, "--json").stdout)["mean_return"] == record["eval"]["mean_return"]
    policy, env = rlrun.load_policy(run.dir), Order()
    obs, info = env.reset(seed=0)
    env.step(policy.act(obs, info["action_mask"], deterministic=False))
    batch = policy.act_batch(np.float32([[-0.9], [0.9]]), [info["action_mask"]] * 2)
    assert batch["order"][0].tolist() == [-1, 0]
    np.testing.assert_allclose(batch["order"][1], [[7], [43]], atol=6)


def test_a_mixed_action_resumes_exactly(train, cli):
    settings = [ORDER, *SMALL, "optim.schedule=constant"]
    whole, halved = train(*settings, "total_steps=512"), train(*settings, "total_steps=256")
    assert cli("resume", halved.dir, "total_steps=512").returncode == 0
    ours, theirs = (torch.load(run.dir / "checkpoints/last.ckpt")["state_dict"] for run in (whole, halved))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_the_kernels_cannot_be_asked_for_a_mixed_action(train):
    with pytest.raises(rlrun.UsageError, match="does not cover Tuple and Dict actions that mix kinds"):
        train(ORDER, "trainer.backend=numba")


@pytest.mark.parametrize("kind", ["choices", "amounts"])
def test_parts_of_one_kind_keep_the_kernels(train, kind):
    run = train(PAIR, f"env.kwargs.kind={kind}", *SMALL, "total_steps=2048", "trainer.backend=numba")
    action = rlrun.load_policy(run.dir).act(np.zeros(1))
    assert action["up"] - action["down"] > 1.5
