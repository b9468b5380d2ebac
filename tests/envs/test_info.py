import numpy as np
import pytest
import torch

from rlrun.envs.info import NO_AGENT, EpisodeInfo, InfoReader, number


@pytest.mark.parametrize("value", [True, 1, 1.0, np.True_, np.int8(1), np.float32(1), np.array(1), torch.tensor(1.0)])
def test_numbers_and_booleans_count(value):
    assert number(value) == 1.0


@pytest.mark.parametrize("value", ["1", np.str_("1"), None, [1], np.ones(1), {"a": 1}, 1j, 10**400])
def test_other_values_are_skipped(value):
    assert number(value) is None


def episode(reader, *infos):
    seen = EpisodeInfo()
    for info in infos:
        seen.last = info
        reader.tally(seen, NO_AGENT, info)
    return reader.read(seen)


@pytest.mark.parametrize(
    ("how", "value", "empty"), [("sum", 6, 0), ("mean", 2, None), ("min", -1, None), ("max", 4, None)]
)
def test_reductions_leave_out_steps_without_the_key(how, value, empty):
    reader = InfoReader({"x": how})
    assert episode(reader, {"x": 4}, {}, {"x": -1}, None, {"x": 3}) == {"x": value}
    assert episode(reader, {}).get("x") == empty


def test_nan_is_left_out_with_one_warning():
    warnings = []
    reader = InfoReader({"x": "sum"}, warnings.append)
    assert episode(reader, {"x": 1}, {"x": np.nan}, {"x": 2, "y": np.inf, "z": 5}) == {"x": 3, "z": 5}
    assert [(warning.code, warning.field) for warning in warnings] == [("info_not_finite", "info['x']")]
