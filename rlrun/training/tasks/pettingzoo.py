"""PettingZoo parallel envs."""

from rlrun.config.sections.pettingzoo import PettingZooEnv
from rlrun.envs.copies import Copies, FaultPolicy
from rlrun.envs.parallel_copies import ParallelCopies
from rlrun.training.tasks.gym import GymTask
from rlrun.training.tasks.stepwise import Seeds


class PettingZooTask(GymTask):
    has_agents = True

    def make_copies(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> Copies:
        assert isinstance(self.config.env, PettingZooEnv)
        return ParallelCopies(self.maker(purpose), count, seeds, faults, self.config.env.policies)
