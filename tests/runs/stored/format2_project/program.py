"""An external program: name the sign of each of three numbers. The stored run holds its hash, so never edit it."""

import random
import struct
import sys


def send(text, data=b""):
    sys.stdout.buffer.write(text.encode() + b"\n" + data)
    sys.stdout.buffer.flush()


def receive():
    return int((sys.stdin.readline() or sys.exit()).split()[1])


send('rlrun 1 {"observation": {"dtype": "float32", "shape": [1]}, "action": {"choices": [2]}, "rewards": "episode"}')
while True:
    rng, rewards = random.Random(receive()), []
    for _ in range(3):
        x = rng.uniform(-1, 1)
        send("obs 4", struct.pack("<f", x))
        rewards.append((2 * receive() - 1) * x)
    send("end " + " ".join(map(str, rewards)))
