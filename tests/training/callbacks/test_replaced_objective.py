import lightning
import pytest

import rlrun
from tests import toys


class Shrinking(rlrun.Objective):
    def __call__(self, decision, batch):
        loss = decision.value.square().mean()
        return loss, {"shrinking": loss}


class Replace(lightning.Callback):
    def on_train_start(self, trainer, pl_module):
        pl_module.algorithm().objective = Shrinking()


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_an_objective_that_a_callback_puts_in_place_is_the_one_that_trains(train, backend):
    run = ["algo=a2c", "total_steps=256", "env.vectorization=sync", f"trainer.backend={backend}"]
    replaced = train(*run, f"trainer.callbacks=[{__file__}:Replace]")
    assert "loss/shrinking" in replaced.metrics and "loss/policy" not in replaced.metrics
    assert toys.codes(replaced) == []
    if backend == "torch":
        assert toys.same_weights(replaced, train(*run, f"algo.objective={__file__}:Shrinking"))
