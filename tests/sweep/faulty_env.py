import os
import signal

import gymnasium as gym


class Faulty(gym.Wrapper):
    """CartPole, which goes wrong in the way that `fault` names at its 40th step."""

    def __init__(self, fault="none"):
        super().__init__(gym.make("CartPole-v1"))
        self.fault = fault
        self.calls = 0

    def step(self, action):
        self.calls += 1
        obs, reward, *rest = super().step(action)
        if self.calls == 40 and self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.calls == 40 and self.fault == "kill_job":  # from an async worker, whose parent is the job
            os.kill(os.getppid(), signal.SIGKILL)
        return obs, float("nan") if self.calls == 40 and self.fault == "reward" else reward, *rest
