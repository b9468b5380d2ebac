"""A program with named arrays: `named.py MODE`. Most modes misbehave, at the third observation of an episode.

The frame is dark or bright, and the sensor low or high. Of five actions, the one that these two bits spell pays 1.
The last is never legal, and ends the program.
"""

import json
import random
import struct
import sys

mode = sys.argv[1]
side = int(sys.argv[2]) if sys.argv[2:] else 4
ARRAYS = [
    {"name": "sensors", "dtype": "float32", "shape": [2]},
    {"name": "frame", "dtype": "uint8", "shape": [side, side]},
    {"name": "action_mask", "dtype": "uint8", "shape": [5]},
    {"name": "action", "dtype": "float64", "shape": [1]},
]


def send(text, data=b""):
    sys.stdout.buffer.write(text.encode() + b"\n" + data)
    sys.stdout.buffer.flush()


def receive():
    return int((sys.stdin.readline() or sys.exit()).split()[1])


def show(bright, high, last_action, fault):
    arrays = [
        struct.pack("<2f", 2 * high - 1, float("nan") if fault == "nan" else 0.5),
        bytes([255 * bright]) * (side * side + {"short": -1, "long": 1}.get(fault, 0)),
        bytes({"no_legal": [0] * 5, "bad_mask": [1, 2, 1, 1, 0]}.get(fault, [1, 1, 1, 1, 0])),
        struct.pack("<d", last_action),
    ]
    data = b"".join(arrays)
    sizes = [len(data)] if fault == "total" else map(len, arrays)
    send(f"obs {' '.join(map(str, sizes))}", data[:11] if fault in ("cut", "stalled") else data)
    if fault == "cut":
        sys.exit(1)


send("rlrun 1 " + json.dumps({"observation": ARRAYS, "action": {"choices": [5]}, "rewards": "step"}))
while True:
    draws = random.Random(receive())
    action = 0
    for step in range(5):
        bright, high = draws.randrange(2), draws.randrange(2)
        show(bright, high, action, mode if step == 2 else None)
        action = receive()
        assert action < 4, "an illegal action"
        send(f"reward {int(action == 2 * bright + high)}")
    send("end")
