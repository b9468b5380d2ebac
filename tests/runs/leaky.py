"""An env that is as careless with its secrets as users' envs are."""

from gymnasium.envs.classic_control import CartPoleEnv


class Leaky(CartPoleEnv):
    def __init__(self, fails=None, **settings):
        super().__init__()
        self.settings = settings
        self.fails = fails
        print("connecting with", settings)
        if fails == "building":
            raise ConnectionError(f"refused {settings}")

    def step(self, action):
        if self.fails == "stepping":
            raise ConnectionError(f"refused {self.settings}")
        return super().step(action)

    def state_dict(self):
        return {"settings": self.settings, "state": self.state}

    def load_state_dict(self, state):
        assert state["settings"].keys() == self.settings.keys()
        assert state["settings"].get("pwd") == self.settings.get("pwd")
        self.state = state["state"]
