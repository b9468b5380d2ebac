"""A small program for rlrun's protocol: `program.py MODE [FILE]`. Most modes misbehave, at the second action.

Its three-step episodes show a frame filled with the seed's last byte, and pay the first choice.
"""

import itertools
import json
import os
import signal
import sys
import time

mode, out = sys.argv[1], sys.stdout.buffer
each_step = mode.startswith("step")
steps = 1 if mode == "one_frame" else 3
side = 64 if mode in ("black", "one_frame", "equal_rewards") else 2
SIZE = side * side
episodes = itertools.count()


def send(data):
    out.write(data if isinstance(data, bytes) else data.encode())
    out.flush()


def receive():
    line = sys.stdin.readline()
    if not line and mode == "family":
        time.sleep(600)
    return line.split()[1:] if line else sys.exit(0)


def start_family():
    """A child, and a grandchild that leaves the session. All three ignore SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for generation in range(3):
        if generation == 2:
            os.setsid()
        with open(sys.argv[2], "a") as file:
            print(os.getpid(), file=file)
        if generation == 2 or os.fork():
            return time.sleep(600) or os._exit(0) if generation else None


def misbehave():
    print("the reactor is warm", file=sys.stderr, flush=True)
    if mode == "exit":
        sys.exit(7)
    if mode == "quiet_exit":
        sys.exit(0)
    if mode == "abort":
        os.kill(os.getpid(), signal.SIGKILL)
    if mode == "whole_job" and next(episodes) == 20:
        os.kill(int(sys.argv[2]), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
    if mode == "closes_output":
        os.close(1)
    if mode == "half_a_frame":
        send(b"obs 4\nab")
    while mode in ("hang", "half_a_frame", "closes_output"):
        time.sleep(0.05)
        print("the reactor is warm", file=sys.stderr, flush=True)
    while mode == "endless_line":
        send("x" * 4096)
    if mode == "chatty":
        sys.stderr.write("chatter\n" * 100_000)
    noise = {
        "stray": "Loading level 2\n",
        "stray_like_an_end": "end of level\n",
        "stray_like_a_reward": "reward so far: 3\n",
        "stray_no_newline": "50% ",
        "stray_after_frame": "obs 4\nabcdDone\n",
        "huge_frame": "obs 99999999999\n",
        "small_frame": "obs 3\nabc",
        "step_extra_reward": "reward 1\n",
        "early_reward": "reward 1\n",
    }
    send(noise.get(mode, ""))


if mode == "family":
    start_family()
greeting = {
    "observation": {"dtype": "uint8", "shape": [side, side]},
    "action": {"choices": [6] * 6},
    "rewards": "step" if each_step else "episode",
}
send("Welcome!\n" if mode == "banner" else "")
send(f"rlrun {2 if mode == 'version' else 1} {json.dumps(greeting)}\n")
while True:
    seed, rewards = int(receive()[0]), []
    frame = bytes([0 if mode == "black" else seed % 256]) * SIZE
    for step in range(0 if mode == "no_frames" else steps):
        send(b"obs %d\n" % SIZE + frame)
        rewards.append(receive()[0])
        if mode == "equal_rewards":
            rewards[-1] = "1"
        if step == 1:
            misbehave()
        if each_step and not (mode == "step_no_reward" and step == 1):
            send(f"reward {rewards[-1]}\n")
    if mode == "step_time_limit":
        send(b"final 4\nlast")
    wrong = {
        "few_rewards": ["1"] * 2,
        "many_rewards": ["1"] * 4,
        "comma": ["0,5"] * 3,
        "nan": ["1", "nan", "1"],
    }
    send(f"end {' '.join([] if each_step else wrong.get(mode, rewards))}\n")
    if mode == "one_episode":
        sys.exit(0)
