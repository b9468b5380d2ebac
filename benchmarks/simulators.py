"""Eight small simulators in engineers' units, each with a hand-written rule and a mediocre controller.

rlrun env=gym env.id=benchmarks/simulators.py:Room eval.baseline=benchmarks/simulators.py:room_rule
python benchmarks/simulators.py [--episodes 100] [NAME ...]   prints the returns of the plain policies
"""

import argparse
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def vector(*values):
    return np.array(values, np.float32)


def unbounded(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def clip(value, low, high):
    return min(max(value, low), high)


class Simulator(gym.Env):
    """An env that truncates itself after `steps`. `advance` returns the reward, and may set `failed`."""

    steps: int

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.failed = False
        self.start(self.np_random)
        return self.observe(), {}

    def step(self, action):
        reward = self.advance(action, self.np_random)
        self.time += 1
        return self.observe(), reward, self.failed, self.time >= self.steps, {}


class Room(Simulator):
    """A day of heating, by quarters of an hour. The action is in watts, and the reward in dollars.

    Observed: the room, the outside and the setpoint (K), the tariff ($/J), and the air pressure (Pa, constant).
    """

    steps = 96
    observation_space = unbounded(5)
    action_space = spaces.Box(0.0, 6000.0, (1,), np.float32)

    def start(self, rng):
        self.room = rng.uniform(289.0, 295.0)
        self.climate = rng.uniform(266.0, 286.0)
        self.setpoint = rng.uniform(291.0, 296.0)

    def outside(self):
        return self.climate - 4.0 * math.cos(2 * math.pi * self.time / 96)

    def tariff(self):
        return 8e-8 if 68 <= self.time < 84 else 4e-8

    def observe(self):
        return vector(self.room, self.outside(), self.setpoint, self.tariff(), 101325.0)

    def advance(self, action, rng):
        watts = float(action[0])
        self.room += 900.0 * (watts - 120.0 * (self.room - self.outside())) / 2e6 + 0.05 * rng.normal()
        return -watts * 900.0 * self.tariff() - 0.2 * abs(self.room - self.setpoint)


def room_rule(obs):
    """Make up for the walls' loss, and correct the error."""
    room, outside, setpoint = obs[:3]
    return vector(clip(120.0 * (setpoint - outside) + 1500.0 * (setpoint - room), 0.0, 6000.0))


def room_mediocre(obs):
    """A weak proportional controller."""
    return vector(clip(2600.0 + 130.0 * (obs[2] - obs[0]), 0.0, 6000.0))


class Tank(Simulator):
    """A pump (m³/s) holds a tank's level against a varying draw. Overflowing or running dry ends the episode.

    Observed: the absolute pressure at the bottom and its setpoint (Pa), and the draw (m³/s).
    """

    steps = 200
    observation_space = spaces.Box(vector(9e4, 9e4, 0.0), vector(1.3e5, 1.3e5, 2e-3))
    action_space = spaces.Box(0.0, 2e-3, (1,), np.float32)

    def start(self, rng):
        self.level = rng.uniform(0.6, 1.4)
        self.setpoint = rng.uniform(0.7, 1.3)
        self.draw = rng.uniform(3e-4, 1.5e-3)

    def observe(self):
        return vector(101325.0 + 9810.0 * self.level, 101325.0 + 9810.0 * self.setpoint, self.draw)

    def advance(self, action, rng):
        self.level += 30.0 * (float(action[0]) - self.draw) / 0.5
        self.draw = clip(self.draw + 5e-5 * rng.normal(), 2e-4, 1.6e-3)
        self.failed = not 0.0 < self.level < 2.0
        return -20.0 if self.failed else 1.0 - abs(self.level - self.setpoint)


def tank_rule(obs):
    """Replace the draw, and correct the error."""
    pressure, setpoint, draw = obs
    return vector(clip(draw + 8e-7 * (setpoint - pressure), 0.0, 2e-3))


def tank_mediocre(obs):
    """A weak proportional controller that ignores the draw."""
    return vector(clip(9e-4 + 7e-8 * (obs[1] - obs[0]), 0.0, 2e-3))


class Motor(Simulator):
    """A DC motor follows a speed that changes every 50 steps. The action is in volts, and the cost in rpm².

    Observed: the speed and its target (rpm), and the load (N m).
    """

    steps = 150
    observation_space = unbounded(3)
    action_space = spaces.Box(-48.0, 48.0, (1,), np.float32)

    def start(self, rng):
        self.speed = 0.0
        self.target = rng.uniform(-1500.0, 1500.0)
        self.load = rng.uniform(-0.05, 0.05)

    def observe(self):
        return vector(self.speed, self.target, self.load)

    def advance(self, action, rng):
        self.speed += 0.1 * (60.0 * float(action[0]) - 6000.0 * self.load - self.speed) + 5.0 * rng.normal()
        error = self.speed - self.target
        if self.time % 50 == 49:
            self.target = rng.uniform(-1500.0, 1500.0)
        return -(error**2)


def motor_rule(obs):
    """The voltage that holds the target, and a correction of the error."""
    speed, target, load = obs
    return vector(clip((target + 6000.0 * load) / 60.0 + 0.08 * (target - speed), -48.0, 48.0))


def motor_mediocre(obs):
    """A weak proportional controller."""
    return vector(clip(0.007 * (obs[1] - obs[0]), -48.0, 48.0))


class Dosing(Simulator):
    """A stirred 1,000 L vessel is dosed (mol/s) and flushed (L/s). The cost is its error (mol/L) and the water.

    Observed: the concentration, its target and the feed's (mol/L), and the temperature (K, of no effect).
    """

    steps = 120
    observation_space = spaces.Box(0.0, np.inf, (4,), np.float32)
    action_space = spaces.Box(vector(0.0, 0.0), vector(5e-5, 4.0))

    def start(self, rng):
        self.concentration = rng.uniform(0.0, 8e-6)
        self.target = rng.uniform(2e-6, 8e-6)
        self.feed = rng.uniform(0.0, 2e-6)
        self.temperature = rng.uniform(283.0, 298.0)

    def observe(self):
        return vector(self.concentration, self.target, self.feed, self.temperature)

    def advance(self, action, rng):
        dose, flush = map(float, action)
        change = dose + 2.0 * self.feed - (2.0 + flush) * self.concentration
        self.concentration = max(0.0, self.concentration + 30.0 * change / 1000.0 + 3e-8 * rng.normal())
        cost = abs(self.concentration - self.target) + 2e-7 * flush
        if self.time % 40 == 39:
            self.target = rng.uniform(2e-6, 8e-6)
        return -cost


def dosing_rule(obs):
    """Dose what flows out and correct the error; flush only when well above the target."""
    concentration, target, feed = obs[:3]
    dose = 2.0 * (target - feed) + 20.0 * (target - concentration)
    return vector(clip(dose, 0.0, 5e-5), 4.0 if concentration > target + 1e-6 else 0.0)


def dosing_mediocre(obs):
    """A weak proportional controller, with the flush left open."""
    return vector(clip(1.8e-5 + 4.0 * (obs[1] - obs[0]), 0.0, 5e-5), 2.5)


class Battery(Simulator):
    """A day of trading, by hours: discharge (0), wait (1) or charge (2). The reward is in dollars.

    Observed: the stored energy (J), the price ($/J), and the hour.
    """

    steps = 24
    capacity = 1.44e10
    observation_space = spaces.Box(vector(0.0, 0.0, 0.0), vector(capacity, np.inf, 24.0))
    action_space = spaces.Discrete(3)

    def start(self, rng):
        self.energy = 0.0
        self.quote(0, rng)

    def quote(self, hour, rng):
        self.price = max(1e-9, 2.5e-8 - 1.2e-8 * math.cos(2 * math.pi * (hour - 2) / 12) + 4e-9 * rng.normal())

    def observe(self):
        return vector(self.energy, self.price, self.time)

    def advance(self, action, rng):
        moved = clip(3.6e9 * (int(action) - 1), -self.energy, self.capacity - self.energy)
        self.energy += moved
        income = -moved * self.price * (1.0 if moved > 0 else 0.9)
        self.quote(self.time + 1, rng)
        return income


def battery_rule(obs):
    """Buy cheap, sell dear, and empty the battery at the end of the day."""
    price, hour = obs[1:]
    if price > 3e-8 or hour >= 20:
        return 0
    return 2 if price < 2e-8 else 1


def battery_mediocre(obs):
    """Trade once a day, by the clock."""
    return 2 if obs[2] < 4 else 0 if obs[2] >= 18 else 1


class Inventory(Simulator):
    """Each day, order 0 to 5 pallets of 200 units, which arrive three days later. The reward is in dollars.

    Observed, in units: the stock, the three orders under way, and the mean daily demand.
    """

    steps = 60
    observation_space = spaces.Box(0.0, np.inf, (5,), np.float32)
    action_space = spaces.Discrete(6)

    def start(self, rng):
        self.demand = rng.uniform(150.0, 750.0)
        self.stock = rng.uniform(2.0, 4.0) * self.demand
        self.orders = [0.0, 0.0, 0.0]

    def observe(self):
        return vector(self.stock, *self.orders, self.demand)

    def advance(self, action, rng):
        ordered = 200.0 * int(action)
        self.stock += self.orders.pop(0)
        self.orders.append(ordered)
        sold = min(self.stock, max(0.0, self.demand * (1.0 + 0.25 * rng.normal())))
        self.stock = min(self.stock - sold, 5000.0)
        return 30.0 * sold - 18.0 * ordered - 1.0 * self.stock - 2000.0


def inventory_rule(obs):
    """Order up to four and a half days' demand."""
    return int(clip(round((4.5 * obs[4] - sum(obs[:4])) / 200.0), 0, 5))


def inventory_mediocre(obs):
    """Order a lot when the shelf looks low, forgetting what is under way."""
    return 5 if obs[0] < 1300.0 else 0


class Autoscaler(Simulator):
    """A day of traffic, by five minutes: remove a server (0), wait (1) or add one (2). The reward is in dollars.

    A server handles 500 requests a second. A rare flag announces a surge, four steps ahead and while it lasts.
    """

    steps = 288
    observation_space = spaces.Dict(
        requests_per_second=spaces.Box(0.0, np.inf, (1,), np.float32),
        servers=spaces.Box(1.0, 30.0, (1,), np.float32),
        backlog_bytes=spaces.Box(0.0, 4e9, (1,), np.float32),
        surge=spaces.Discrete(2),
    )
    action_space = spaces.Discrete(3)

    def start(self, rng):
        self.mean_rate = rng.uniform(2500.0, 6000.0)
        self.rate = 0.5 * self.mean_rate
        self.servers = int(rng.integers(4, 12))
        self.backlog = 0.0
        self.surge = 0

    def observe(self):
        return {
            "requests_per_second": vector(self.rate),
            "servers": vector(self.servers),
            "backlog_bytes": vector(self.backlog),
            "surge": int(self.surge > 0),
        }

    def advance(self, action, rng):
        self.servers = clip(self.servers + int(action) - 1, 1, 30)
        self.surge = self.surge - 1 if self.surge else 8 * (rng.random() < 0.003)
        daily = 1.0 - 0.5 * math.cos(2 * math.pi * self.time / 288)
        self.rate = self.mean_rate * daily * (1.0 + 0.03 * rng.normal()) + 2000.0 * (0 < self.surge <= 4)
        self.backlog = clip(self.backlog + 300.0 * 2048.0 * (self.rate - 500.0 * self.servers), 0.0, 4e9)
        return -0.008 * self.servers - 1e-10 * self.backlog


def autoscaler_rule(obs):
    """Keep a tenth of spare capacity, and more for a backlog or a surge."""
    needed = 1.1 * obs["requests_per_second"][0] / 500.0 + obs["backlog_bytes"][0] / 5e8 + 4 * obs["surge"]
    return 1 + int(clip(math.ceil(needed) - obs["servers"][0], -1, 1))


def autoscaler_mediocre(obs):
    """Keep about twice the capacity that is needed."""
    return 1 + int(clip(math.ceil(obs["requests_per_second"][0] / 230.0) - obs["servers"][0], -1, 1))


class Maintenance(Simulator):
    """Each shift, run a press (0) or service it (1). A breakdown ends the episode. The reward is in dollars.

    Most of the reward is a fixed fee. Observed: the vibration (m/s), the oil (K), the hours since a service, and a
    rare alarm for a cracked bearing, which wears the press quickly.
    """

    steps = 500
    observation_space = unbounded(4)
    action_space = spaces.Discrete(2)

    def start(self, rng):
        self.wear = rng.uniform(0.0, 0.5)
        self.hours = 0.0
        self.cracked = False

    def observe(self):
        noise = self.np_random.normal
        vibration = 2e-3 + 6e-3 * self.wear + 2e-4 * noise()
        return vector(vibration, 325.0 + 20.0 * self.wear + 2.0 * noise(), self.hours, self.cracked)

    def advance(self, action, rng):
        if int(action) == 1:
            self.wear = 0.0
            self.hours = 0.0
            self.cracked = False
            return 100_000.0 - 30_000.0
        self.cracked = self.cracked or rng.random() < 0.005
        self.wear += 0.25 if self.cracked else 0.06 * rng.random()
        self.hours += 8.0
        self.failed = self.wear > 1.0
        return -500_000.0 if self.failed else 100_000.0 + 10_000.0 * (1.0 - self.wear)


def maintenance_rule(obs):
    """Service on high vibration or on the alarm."""
    return int(obs[0] > 4.5e-3 or obs[3] > 0)


def maintenance_mediocre(obs):
    """Service after every second shift."""
    return int(obs[2] >= 16.0)


class Case(NamedTuple):
    """A simulator and its two controllers, each a function from an observation to an action."""

    env: type[Simulator]
    rule: Callable[[Any], Any]
    mediocre: Callable[[Any], Any]


SIMULATORS = {
    "Room": Case(Room, room_rule, room_mediocre),
    "Tank": Case(Tank, tank_rule, tank_mediocre),
    "Motor": Case(Motor, motor_rule, motor_mediocre),
    "Dosing": Case(Dosing, dosing_rule, dosing_mediocre),
    "Battery": Case(Battery, battery_rule, battery_mediocre),
    "Inventory": Case(Inventory, inventory_rule, inventory_mediocre),
    "Autoscaler": Case(Autoscaler, autoscaler_rule, autoscaler_mediocre),
    "Maintenance": Case(Maintenance, maintenance_rule, maintenance_mediocre),
}


def mean_return(env, controller, episodes):
    """The mean return of a controller, on the episodes of seeds 0 to `episodes` - 1."""
    total = 0.0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        ended = False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(controller(obs))
            total += reward
            ended = terminated or truncated
    return total / episodes


def random_return(env, episodes):
    """The mean return of uniformly random actions."""
    env.action_space.seed(0)
    return mean_return(env, lambda _: env.action_space.sample(), episodes)


def constant_return(env, episodes):
    """The mean return of the best constant action, sought on a grid with a fifth of the episodes."""
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        actions = range(space.n)
    else:
        actions = itertools.product(*np.linspace(space.low, space.high, 9).T)
    best = max(actions, key=lambda action: mean_return(env, lambda _: action, max(1, episodes // 5)))
    return mean_return(env, lambda _: best, episodes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIMULATORS))
    parser.add_argument("--episodes", type=int, default=100)
    arguments = parser.parse_args()
    print("| Simulator | Random | Best constant | Mediocre | Rule |\n|---|---|---|---|---|")
    for name in arguments.names:
        case = SIMULATORS[name]
        env = case.env()
        chance = random_return(env, arguments.episodes)
        constant = constant_return(env, arguments.episodes)
        mediocre = mean_return(env, case.mediocre, arguments.episodes)
        rule = mean_return(env, case.rule, arguments.episodes)
        between = [f"{value:.4g} ({(value - chance) / (rule - chance):.2f})" for value in (constant, mediocre)]
        print(f"| {name} | {chance:.4g} | {' | '.join(between)} | {rule:.4g} |")


if __name__ == "__main__":
    main()
