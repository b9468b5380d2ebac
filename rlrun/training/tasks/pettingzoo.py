"""PettingZoo parallel envs."""

from rlrun.config.sections.pettingzoo import PettingZooEnv
from rlrun.envs.agents_factory import PettingZooFactory
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.parallel_group import ParallelGroup
from rlrun.training.tasks.gym import GymTask
from rlrun.training.tasks.stepwise import Seeds


class PettingZooTask(GymTask):
    factory = PettingZooFactory

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        assert isinstance(self.config.env, PettingZooEnv)
        return ParallelGroup(self.maker(purpose), count, seeds, faults, self.config.env.policies)
