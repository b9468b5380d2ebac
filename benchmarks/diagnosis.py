"""How many planted silent faults get their cause named, and whether sound envs get a false warning.

    python benchmarks/diagnosis.py faults [--cpu-time] [WORD...]
    python benchmarks/diagnosis.py sound [--cpu-time] [WORD...]

Needs the box2d, mujoco and mpe extras, minigrid and highway-env. Words pick the cases whose names hold them.
On a busy machine, --cpu-time gives the experiments the seconds that they would have on an idle one.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import rlrun
from rlrun.cli.main import main
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.evidence import ranked
from rlrun.runs.folder import RunFolder

PLANTED = Path(__file__).with_name("planted.py")
COMMON = ["logger=none", "trainer.threads=1", "total_steps=5120", "eval.episodes=0", "eval.final_episodes=8"]
RAW = "model.normalize_obs=false"
RAW_VALUES = "algo.normalize_values=false"
VERDICTS = ("not_learning", "eval_gap")


def wrapped(env, name, **kwargs):
    arguments = ",".join(f"{key}:{value}" for key, value in kwargs.items())
    return [f"env.id={env}", f"env.wrappers=[{{id:'{PLANTED}:{name}',kwargs:{{{arguments}}}}}]"]


def flawed(env, flaw):
    return [f"env.id={env}", "model=custom", f"model.id={PLANTED}:Model", f"model.kwargs.flaw={flaw}"]


LANDER, LAKE, TAXI, CARDS = "LunarLander-v3", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1"
POLE, REACHER, CAR = "InvertedPendulum-v5", "Reacher-v5", "MountainCar-v0"
# Each fault's settings, and the codes that count as naming its cause.
FAULTS = {
    "fuel that reset() does not refill": (wrapped(LANDER, "KeptFuel"), "reset_leaves_state"),
    "a filter that outlives its episode": (wrapped(POLE, "KeptFilter"), "reset_leaves_state"),
    "a set of visits never cleared": (wrapped(LAKE, "KeptVisits"), "reset_leaves_state"),
    "a queue on the class": (wrapped(LANDER, "ClassQueue"), "copies_share_state"),
    "a mutable default argument": (wrapped(POLE, "DefaultArgument"), "copies_share_state"),
    "noise from np.random": (wrapped(CARDS, "NumpyNoise"), "global_randomness"),
    "slips from Python's random": (wrapped(LAKE, "PythonSlips"), "global_randomness"),
    "reset() drops its seed": (wrapped(CARDS, "DropsSeed"), "env_not_seeded"),
    "reset() fixes its seed": (wrapped(CARDS, "FixedSeed"), "seed_ignored"),
    "actions cast to int": (wrapped(REACHER, "IntegerActions"), "actions_ignored"),
    "step() samples its own action": (wrapped(LANDER, "SampledActions"), "actions_ignored"),
    "equal action bounds": (wrapped(POLE, "Bounds", low=3.0, high=3.0), "action_bounds_equal"),
    "observations times 0": (wrapped(LANDER, "Scaled", factor=0.0), "obs_constant"),
    "raw observations times 10,000": ([*wrapped(LANDER, "Scaled", factor=1e4), RAW], "obs_badly_scaled"),
    "raw observations times 1e-6": ([*wrapped(POLE, "Scaled", factor=1e-6), RAW], "obs_badly_scaled"),
    "step() returns the first observation": (wrapped(POLE, "Stale"), "obs_stale"),
    "a picture of 0 and 1 as bytes": (wrapped(LAKE, "Board", level=1), "obs_range_unused"),
    "a picture rounded to black": (wrapped(LAKE, "Board", level=0.5), "obs_constant"),
    "features in changing order": (wrapped(POLE, "Shuffled"), "critic_poor"),
    "a reward of 0": (wrapped(POLE, "Rewards", factor=0.0), "rewards_rare no_learning_signal"),
    "a reward of pure noise": (wrapped(REACHER, "Rewards", factor=0.0, noise=1.0), "reward_ignores_actions"),
    "raw rewards times 100,000": ([*wrapped(LANDER, "Rewards", factor=1e5), RAW_VALUES], "value_loss_runaway"),
    "a reward with the wrong sign": (wrapped(POLE, "Rewards", factor=-1.0), "reward_sign"),
    "a goal that random play never reaches": ([f"env.id={CAR}"], "rewards_rare no_learning_signal"),
    "`terminated` inverted": (wrapped(LANDER, "AlwaysDone"), "episodes_one_step"),
    "a late reward under gamma 0.5": ([*wrapped(REACHER, "PaidAtTheEnd"), "algo.gamma=0.5"], "discount_too_short"),
    "a softmax on the logits": (flawed(LANDER, "softmax"), "logits_are_probabilities"),
    "a softmax over the batch": (flawed(LANDER, "batch_softmax"), "policy_not_repeatable"),
    "attention over the batch": (flawed(LANDER, "attention"), "policy_not_repeatable"),
    "a tanh on means that must reach 3": (flawed(POLE, "tanh"), "outputs_squashed"),
    "an inverted mask in the model": (flawed(LANDER, "inverted_mask"), "logits_all_masked"),
    "a shared trunk under raw returns": ([*flawed(LANDER, "shared"), RAW_VALUES], "value_drowns_policy"),
    "a rate of 1e-7": ([f"env.id={POLE}", "optim.lr=1e-7"], "updates_too_small"),
    "a rate of 0.1": ([f"env.id={POLE}", "optim.lr=0.1"], "updates_too_large kl_runaway step_too_large"),
    "an entropy bonus of 5": ([f"env.id={TAXI}", "algo.entropy_coef=5"], "entropy_flat"),
    "an initial std of 7": ([f"env.id={REACHER}", "model.init_log_std=2"], "actions_at_bounds entropy_exploding"),
    "one update in all": ([f"env.id={LANDER}", "algo=a2c", "algo.rollout_steps=640"], "few_updates"),
}
GYMNASIUM = (
    "CartPole-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 Pendulum-v1 FrozenLake-v1 Taxi-v4 Blackjack-v1 "
    "CliffWalking-v1 LunarLander-v3 BipedalWalker-v3 InvertedPendulum-v5 Reacher-v5 Hopper-v5 Walker2d-v5 "
    "HalfCheetah-v5"
)
SOUND = {name: [f"env.id={name}"] for name in GYMNASIUM.split()}
SOUND |= {
    name: [f"env.id=minigrid:{name}", "env.wrappers=[minigrid.wrappers:ImgObsWrapper]"]
    for name in ("MiniGrid-Empty-5x5-v0", "MiniGrid-DoorKey-5x5-v0")
}
# It takes tens of milliseconds a step, so it is run only as far as the checks before training.
SOUND["highway-fast-v0"] = ["env.id=highway_env:highway-fast-v0", "total_steps=16", "algo.rollout_steps=2"]
SOUND["highway-fast-v0"] += ["eval.final_episodes=1"]
SOUND |= {
    name: ["env=pettingzoo", f"env.id={module}.{name}:parallel_env"]
    for module, name in (
        ("mpe2", "simple_speaker_listener_v4"),
        ("mpe2", "simple_adversary_v3"),
        ("pettingzoo.classic", "rps_v2"),
    )
}


def diagnosed(overrides):
    """A run's warnings, its ranked evidence and its run.json."""
    quiet = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        run = rlrun.train([*COMMON, *overrides, f"hydra.run.dir={folder}/run"])
        evidence = [item.code for item in ranked(Case.of(RunFolder.open(run.dir)))]
    return [warning["code"] for warning in run.record["warnings"]], evidence, run.record


def checked(overrides):
    """The codes of the warnings of `rlrun check`."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["check", "--json", *COMMON, *overrides])
    return [warning["code"] for warning in json.loads(printed.getvalue())["warnings"]]


def faults(names):
    """A cause is named if a warning gives it, or if it is first among the evidence. Training follows only a miss."""
    named = 0
    for name in names:
        overrides, causes = FAULTS[name]
        warnings, evidence, stage = checked(overrides), [], "check"
        if not set(causes.split()) & set(warnings):
            (warnings, evidence, _), stage = diagnosed(overrides), "training"
        hit = bool(set(causes.split()) & {*warnings, *evidence[:1]})
        named += hit
        print(f"{'named' if hit else 'MISSED':<7}{name}: {stage}, {warnings}, {evidence[:4]}", flush=True)
    print(f"{named} of {len(names)} named")


def sound(names):
    """A verdict is printed with its figures, to be judged by them. Any other warning counts as false."""
    clean = 0
    for name in names:
        warnings, evidence, record = diagnosed(SOUND[name])
        clean += record["status"] == "finished" and set(warnings) <= set(VERDICTS)
        sides = {side: found for side, found in record["diagnosis"].items() if side in ("random", "sampled") and found}
        figures = ", ".join(f"{side} {found['mean_return']:.4g} ({found['episodes']})" for side, found in sides.items())
        print(f"{name}: evaluation {record['eval']['mean_return']:.4g}, {figures}; evidence {evidence}", flush=True)
        for warning in record["warnings"]:
            print(f"    {warning['code']}: {warning['message']}")
    print(f"{clean} of {len(names)} with no warning but a verdict")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("which", choices=("faults", "sound"))
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cpu-time", action="store_true")
    args = parser.parse_intermixed_args()
    if args.cpu_time:
        time.monotonic = time.process_time
    cases, measure = {"faults": (FAULTS, faults), "sound": (SOUND, sound)}[args.which]
    measure([name for name in cases if not args.words or any(word in name for word in args.words)])
