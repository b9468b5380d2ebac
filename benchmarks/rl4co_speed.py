"""TSP20 training speed against RL4CO, at an equal model, batch and number of starts, on one core.

RL4CO gets an environment of its own:

    python -m venv /tmp/rl4co-venv && /tmp/rl4co-venv/bin/pip install torch==2.13.0 rl4co==0.7.0
    python benchmarks/rl4co_speed.py --rl4co-python /tmp/rl4co-venv/bin/python

Both train by REINFORCE against the mean over starts, through their own Lightning loops, in float32.
Speed is the extra instances of a long run over a short one, divided by the extra CPU time.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

NODES, BATCH, STARTS = 20, 32, 10
WIDTH, LAYERS, HEADS, FEEDFORWARD = 64, 3, 4, 128
SHORT_UPDATES = 10


def train_rlrun(updates: int) -> None:
    import rlrun

    rlrun.train(
        [
            *("env=tsp", "model=graph_attn", "algo=reinforce", "algo.baseline=starts_mean", "logger=none"),
            *(f"env.num_nodes={NODES}", f"env.num_envs={BATCH}", f"env.num_starts={STARTS}"),
            *(f"model.embed_dim={WIDTH}", f"model.num_layers={LAYERS}", f"model.num_heads={HEADS}"),
            *(f"model.feedforward_dim={FEEDFORWARD}", "model.coordinates=0", f"algo.minibatch_size={BATCH}"),
            *("eval.episodes=0", "eval.final_episodes=1", "trainer.threads=1", "trainer.accelerator=cpu"),
            f"total_steps={updates * BATCH * STARTS * NODES}",
        ]
    )


def train_rl4co(updates: int) -> None:
    from rl4co.envs import TSPEnv
    from rl4co.models import POMO, AttentionModelPolicy
    from rl4co.utils import RL4COTrainer

    env = TSPEnv(generator_params={"num_loc": NODES}, check_solution=False)
    policy = AttentionModelPolicy(
        env_name="tsp",
        embed_dim=WIDTH,
        num_encoder_layers=LAYERS,
        num_heads=HEADS,
        feedforward_hidden=FEEDFORWARD,
        normalization="instance",
        use_graph_context=False,
    )
    sizes = {"train_data_size": updates * BATCH, "val_data_size": 1, "test_data_size": 1}
    model = POMO(env, policy, num_starts=STARTS, batch_size=BATCH, optimizer_kwargs={"lr": 1e-3}, **sizes)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    RL4COTrainer(max_epochs=1, accelerator="cpu", devices=1, precision=32, limit_val_batches=0, **quiet).fit(model)


TRAINERS = {"rlrun": train_rlrun, "RL4CO": train_rl4co}


def instances_per_second(name: str, updates: int) -> float:
    seconds = []
    # The first run pays for imports.
    for count in (SHORT_UPDATES, SHORT_UPDATES, SHORT_UPDATES + updates):
        start = time.process_time()
        TRAINERS[name](count)
        seconds.append(time.process_time() - start)
    return updates * BATCH / (seconds[2] - seconds[1])


def measure(python: str, name: str, updates: int) -> float:
    command = [python, os.path.abspath(__file__), "--only", name, "--updates", str(updates)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rl4co-python", default=sys.executable, help="a Python that has RL4CO")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--updates", type=int, default=200, help="timed updates of each run")
    parser.add_argument("--only", choices=TRAINERS, help="print one speed, measured in this process")
    arguments = parser.parse_args()
    if arguments.only:
        print(instances_per_second(arguments.only, arguments.updates))
        return
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Round | rlrun, instances/s | RL4CO, instances/s | Ratio |\n|---|---|---|---|")
    ratios = []
    for number in range(1, arguments.rounds + 1):
        ours = measure(sys.executable, "rlrun", arguments.updates)
        theirs = measure(os.path.abspath(arguments.rl4co_python), "RL4CO", arguments.updates)
        ratios.append(ours / theirs)
        print(f"| {number} | {ours:.0f} | {theirs:.0f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
