import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.models.recurrence import Recurrence
from rlrun.models.sequences import Sequences, shuffled_sequences


def test_rows_in_any_order_are_laid_out_by_time():
    sequences = Sequences(np.array([21, 5, 20, 9, 22, 4]))
    assert sequences.rows.tolist() == [[2, 5, 3], [0, 1, 3], [4, 1, 3]]
    assert (sequences.packed.tolist(), sequences.counts.tolist()) == ([2, 5, 3, 0, 1, 4], [3, 2, 1])
    assert sequences.rows.ravel()[sequences.padded_positions()].tolist() == list(range(6))


@settings(max_examples=30)
@given(st.lists(st.integers(0, 30), min_size=1, unique=True), st.integers(0, 9))
def test_shuffling_keeps_every_row_and_every_sequence_whole(places, seed):
    shuffled = np.array(places)[shuffled_sequences(np.array(places), np.random.default_rng(seed))].tolist()
    assert sorted(shuffled) == sorted(places)
    assert all(shuffled.index(place + 1) == shuffled.index(place) + 1 for place in places if place + 1 in places)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_single_steps_give_the_outputs_and_gradients_of_torchs_own_layer(kind):
    torch.manual_seed(0)
    layer = Recurrence(kind, 3, 4)
    inputs, states = torch.randn(5, 3, requires_grad=True), torch.randn(5, layer.state_size)
    whole = layer(inputs, states, Sequences(np.array([7, 8, 9, 1, 2])))[0]
    steps, state = [], None
    for row in range(5):
        output, state = layer(inputs[[row]], states[[row]] if row in (0, 3) else state, None)
        steps.append(output)
    torch.testing.assert_close(torch.cat(steps), whole)
    stepped, unrolled = (torch.autograd.grad(last.sum(), inputs)[0] for last in (steps[2], whole[2]))
    torch.testing.assert_close(stepped, unrolled)
    assert unrolled[:3].all() and not unrolled[3:].any()
