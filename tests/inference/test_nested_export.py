"""ONNX files of policies with nested actions, and with masks that wrappers have moved."""

import json

import numpy as np
import pytest

import rlrun

runtime = pytest.importorskip("onnxruntime")
BRIEF = ["env.num_envs=1", "algo.rollout_steps=8", "total_steps=8", "optim.lr=0.05", "trainer.backend=torch"]


def outputs(cli, run, inputs):
    result = cli("export", run.dir, "--out", run.dir / "policy.onnx", "--probabilities", "--json")
    assert result.returncode == 0 and json.loads(result.stdout), result.stderr
    session = runtime.InferenceSession(run.dir / "policy.onnx")
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))


def test_each_part_of_a_mixed_action_is_an_output(train, cli):
    run = train("env.id=tests.envs.nested_envs:Order", *BRIEF)
    obs = np.float32([[-0.5], [0.1], [0.9]])
    mask = np.array([[1, 1, 0, 1, 1, 1, 0]] * 3, bool)
    found = outputs(cli, run, {"obs": obs, "action_mask": mask})
    expected = rlrun.load_policy(run.dir).act_batch(obs, mask)
    assert found["action.flags"].tolist() == expected["flags"].tolist()
    assert found["action.order[0]"].tolist() == expected["order"][0].tolist()
    np.testing.assert_allclose(found["action.order[1]"], expected["order"][1], rtol=1e-4)
    assert found["probabilities.order[0]"][:, 2].tolist() == found["probabilities.flags"][:, 1].tolist() == [0] * 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["choices", "amounts"])
def test_parts_of_one_kind_are_outputs_too(train, cli, kind):
    run = train("env.id=tests.envs.nested_envs:Pair", f"env.kwargs.kind={kind}", *BRIEF)
    obs = np.float32([[-0.5], [0.1], [0.9]])
    found = outputs(cli, run, {"obs": obs})
    for name, expected in rlrun.load_policy(run.dir).act_batch(obs).items():
        np.testing.assert_allclose(found[f"action.{name}"], expected, rtol=1e-4)


@pytest.mark.slow
def test_a_flattened_mask_is_read_from_the_observation(train, cli):
    run = train("env.id=tests.envs.wrapped_envs:Masked", "env.wrappers=[FlattenObservation]", *BRIEF)
    obs = np.float32([[0, 1, *mask, 0.5, 0.5] for mask in np.eye(3)])
    assert outputs(cli, run, {"obs": obs})["action"].tolist() == [0, 1, 2]
