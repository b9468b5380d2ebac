"""A curriculum for CartPole: each time the policy has mastered it, the pole may lean less before an episode ends.

python -m rlrun 'trainer.callbacks=[./examples/curriculum.py:Tighten]'
"""

import lightning


class Tighten(lightning.Callback):
    """It needs no state of its own: the angle is in the envs, whose changes are saved with the run."""

    def __init__(self, mastered=100.0, factor=0.9, tightest=0.05):
        self.mastered, self.factor, self.tightest = mastered, factor, tightest

    def on_validation_end(self, trainer, pl_module):
        angle = pl_module.envs.get_attr("theta_threshold_radians")[0]
        if trainer.callback_metrics["eval/return"] >= self.mastered:
            angle = max(angle * self.factor, self.tightest)
            pl_module.envs.set_attr("theta_threshold_radians", angle)
        pl_module.log("curriculum/angle", angle)
