"""Six harder simulators in engineers' units (unstable, delayed, noisy or paid late), and their controllers."""

import math

import numpy as np
from gymnasium import spaces
from simulators import Case, Simulator, clip, unbounded, vector


class Reactor(Simulator):
    """A lagging jacket (W) holds an unstable reaction at 350 K. All rewards are costs, and leaving the range fails."""

    steps = 150
    observation_space = spaces.Dict({name: unbounded(1) for name in ("kelvin", "jacket", "feed", "volume")})
    action_space = spaces.Box(-2e5, 3e4, (1,), np.float32)

    def start(self, rng):
        self.kelvin = rng.uniform(345, 355)
        self.jacket = -6e4
        self.feed = rng.uniform(0.02, 0.04)

    def observe(self):
        values = {"kelvin": self.kelvin, "jacket": self.jacket, "feed": self.feed, "volume": 2.5}
        return {name: vector(value) for name, value in values.items()}

    def advance(self, action, rng):
        self.jacket += 0.4 * (float(action[0]) - self.jacket)
        self.feed = clip(self.feed + 0.001 * rng.normal(), 0.015, 0.045)
        heat = 2e6 * self.feed * math.exp((self.kelvin - 350) / 25)
        self.kelvin += (heat + self.jacket) / 6e4 + 0.05 * rng.normal()
        self.failed = not 325 < self.kelvin < 375
        return -20_000.0 if self.failed else -5 - 2 * abs(self.kelvin - 350) + 2e-5 * min(self.jacket, 0)


def reactor_rule(obs):
    """Take away the reaction's heat, and correct the error."""
    return vector(clip(-2e6 * obs["feed"][0] - 15_000 * (obs["kelvin"][0] - 350), -2e5, 3e4))


def reactor_mediocre(obs):
    """A proportional controller that ignores the feed."""
    return vector(clip(-6e4 - 8_000 * (obs["kelvin"][0] - 350), -2e5, 3e4))


class Link(Simulator):
    """A sending rate (bytes/s) reaches a queue two steps later. The reward is in bytes.

    Observed: the capacity, the queue, the two rates on their way, and a count of all bytes sent.
    """

    steps = 300
    observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float64)
    action_space = spaces.Box(1e6, 1.25e8, (1,), np.float32)

    def start(self, rng):
        self.capacity = rng.uniform(2e7, 9e7)
        self.queue = 0.0
        self.rates = [2e7, 2e7]
        self.sent = 0.0

    def observe(self):
        return np.array([self.capacity, self.queue, *self.rates, self.sent])

    def advance(self, action, rng):
        self.queue += 0.05 * self.rates.pop(0)
        self.rates.append(float(action[0]))
        served = min(self.queue, 0.05 * self.capacity)
        lost = max(0.0, self.queue - served - 1e7)
        self.queue -= served + lost
        self.sent += served
        self.capacity = clip(self.capacity * math.exp(0.03 * rng.normal()), 1.5e7, 1e8)
        return served - 2 * lost - 0.3 * self.queue


def link_rule(obs):
    """Send just below the capacity, and less while there is a queue."""
    return vector(clip(0.97 * obs[0] - 4 * obs[1], 1e6, 1.25e8))


def link_mediocre(obs):
    """Leave a wide margin, and ignore the queue."""
    return vector(0.7 * obs[0])


class Hoist(Simulator):
    """A winch (N) brings a load to rest at a height, which ends the episode, as does hitting either end.

    Observed: the height (mm), the speed (m/s), the goal (mm) and the mass (kg).
    """

    steps = 200
    observation_space = unbounded(4)
    action_space = spaces.Box(0, 4e4, (1,), np.float32)

    def start(self, rng):
        self.height = rng.uniform(5, 25)
        self.speed = 0.0
        self.goal = rng.uniform(5, 25)
        self.mass = rng.uniform(1200, 2200)

    def observe(self):
        return vector(1e3 * self.height, self.speed, 1e3 * self.goal, self.mass)

    def advance(self, action, rng):
        self.speed += 0.1 * (float(action[0]) / self.mass - 9.81 - 0.2 * self.speed)
        self.height += 0.1 * self.speed
        error = abs(self.height - self.goal)
        has_crashed = not 0 < self.height < 30
        self.failed = has_crashed or (error < 0.3 and abs(self.speed) < 0.5)
        return -3000.0 if has_crashed else -1 - error


def hoist_rule(obs):
    """Carry the weight, and add a proportional and a derivative term."""
    height, speed, goal, mass = obs
    return vector(clip(mass * (9.81 + (goal - height) / 1e3 - 1.8 * speed), 0, 4e4))


def hoist_mediocre(obs):
    """The rule, for an average mass."""
    return hoist_rule([*obs[:3], 1700.0])


class Pricing(Simulator):
    """A daily price against a rival's. Demand has heavy tails, holidays are rare, and a fixed cost dwarfs the profit.

    Observed: the rival's price, whether it is a holiday, the cash, and the unit cost (constant).
    """

    steps = 90
    observation_space = unbounded(4)
    action_space = spaces.Discrete(7)

    def start(self, rng):
        self.rival = rng.uniform(80, 160)
        self.holiday = 0.0
        self.cash = 1e6

    def observe(self):
        return vector(self.rival, self.holiday, self.cash, 49.99)

    def advance(self, action, rng):
        price = 70 + 20 * int(action)
        share = 1 / (1 + math.exp((price - self.rival * (1 + 0.4 * self.holiday)) / 10))
        profit = 400 * share * (1 + 2 * self.holiday) * math.exp(0.7 * rng.normal()) * (price - 49.99)
        self.cash += profit
        self.rival = clip(self.rival + 5 * rng.normal(), 80, 170)
        self.holiday = float(rng.random() < 0.02)
        return profit - 250_000


def pricing_rule(obs):
    """Undercut what buyers will pay by about $15."""
    return int(clip(round((obs[0] * (1 + 0.4 * obs[1]) - 15 - 70) / 20), 0, 6))


def pricing_mediocre(obs):
    """Match the rival."""
    return int(clip(round((obs[0] - 70) / 20), 0, 6))


class Crop(Simulator):
    """A season of irrigation. Water costs every day, and the harvest pays at the last step, which is truncated.

    Observed: the soil's water share, the biomass, the evaporation (m/day), and the day.
    """

    steps = 120
    observation_space = unbounded(4)
    action_space = spaces.Discrete(4)

    def start(self, rng):
        self.water = rng.uniform(0.2, 0.3)
        self.biomass = 0.0
        self.evaporation = rng.uniform(4, 8)

    def observe(self):
        return vector(self.water, self.biomass, self.evaporation * 1e-3, self.time)

    def advance(self, action, rng):
        millimetres = 8 * int(action)
        rain = rng.exponential(15) if rng.random() < 0.08 else 0
        self.water = clip(self.water + (millimetres + rain - self.evaporation) / 400, 0.08, 0.35)
        self.biomass += 100 * clip((self.water - 0.12) / 0.1, 0, 1)
        self.evaporation = clip(self.evaporation + 0.3 * rng.normal(), 3, 9)
        return -1.2 * millimetres + 0.25 * self.biomass * (self.time == self.steps - 1)


def crop_rule(obs):
    """Water the more, the drier the soil."""
    return 2 if obs[0] < 0.22 else int(obs[0] < 0.24)


def crop_mediocre(obs):
    """Water a little every day."""
    return 1


class Chillers(Simulator):
    """A month of hours in which large chillers, small ones and a booster hold water at 280 K. Rewards are dollars."""

    steps = 720
    observation_space = spaces.Dict(
        water=unbounded(1), load=unbounded(1), price=unbounded(1), hour=spaces.Discrete(24), on=spaces.MultiBinary(2)
    )
    action_space = spaces.MultiDiscrete([4, 3, 2])

    def start(self, rng):
        self.kelvin = rng.uniform(279, 282)
        self.usual_load = rng.uniform(4e5, 8e5)
        self.load = self.usual_load
        self.on = [0, 0]

    def price(self):
        return 0.25 if 12 <= self.time % 24 < 18 else 0.1

    def observe(self):
        amounts = {"water": vector(self.kelvin), "load": vector(self.load), "price": vector(self.price())}
        return amounts | {"hour": self.time % 24, "on": np.array(self.on, np.int8)}

    def advance(self, action, rng):
        large, small, booster = map(int, action)
        cooling = (3e5 * large + 1.5e5 * small) * (1 + 0.1 * booster)
        kilowatts = 60 * large + 50 * small + 10 * booster
        self.kelvin = clip(self.kelvin + (self.load - cooling) / 4e5, 274, 300)
        on = [int(large > 0), int(small > 0)]
        starts = sum(now > before for now, before in zip(on, self.on, strict=True))
        self.on = on
        daily = 1 + 0.4 * math.sin(2 * math.pi * (self.time - 8) / 24)
        self.load = self.usual_load * daily * (1 + 0.05 * rng.normal())
        return -kilowatts * self.price() - 3 * starts - 8 * max(0, abs(self.kelvin - 280) - 1) ** 2


def chillers_rule(obs):
    """Meet the load with large chillers first."""
    need = obs["load"][0] + 2e5 * (obs["water"][0] - 280)
    large = int(clip(round(need / 3e5), 0, 3))
    return np.array([large, int(clip(round((need - 3e5 * large) / 1.5e5 - 0.3), 0, 2)), 0])


def chillers_mediocre(obs):
    """Use only the large chillers."""
    return np.array([chillers_rule(obs)[0], 0, 0])


HARD_SIMULATORS = {
    "Reactor": Case(Reactor, reactor_rule, reactor_mediocre),
    "Link": Case(Link, link_rule, link_mediocre),
    "Hoist": Case(Hoist, hoist_rule, hoist_mediocre),
    "Pricing": Case(Pricing, pricing_rule, pricing_mediocre),
    "Crop": Case(Crop, crop_rule, crop_mediocre),
    "Chillers": Case(Chillers, chillers_rule, chillers_mediocre),
}
