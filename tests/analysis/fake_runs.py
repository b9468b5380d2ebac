"""Run folders with chosen results, written as interface files and without training."""

import json

import yaml

OPTIMIZERS = {
    "adamw": {"kind": "adamw", "lr": 3e-4, "betas": [0.9, 0.999], "eps": 1e-5},
    "lion": {"kind": "lion", "lr": 1e-4, "betas": [0.9, 0.99]},
    "hybrid": {"kind": "hybrid", "lr": 2e-4, "betas": [0.9, 0.999], "eps": 1e-5},
}


def write_run(folder, value, seed=0, optim="adamw", keys=None, rise=500, rows=None, **record):
    """`keys` are dotted overrides. The curve climbs from 0 to `value` by step `rise` of 1,000."""
    config = {
        "env": {"name": "gym", "kind": "gym", "id": "CartPole-v1", "kwargs": {}, "num_envs": 8},
        "model": {"name": "mlp", "kind": "mlp", "hidden_sizes": [64, 64]},
        "algo": {"name": "ppo", "kind": "policy_gradient", "gamma": 0.99},
        "optim": {"name": optim, **OPTIMIZERS[optim]},
        "trainer": {"threads": None, "max_time": None},
        "logger": {"name": "", "mode": "auto", "project": "demo", "group": "sweep-1"},
        "seed": seed,
        "total_steps": 1000,
    }
    for key, setting in (keys or {}).items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = setting
    record = {
        "format": 1,
        "status": "finished",
        "steps": 1000,
        "train_seconds": 2.0,
        "eval": {"mean_return": value, "std_return": 1.0, "episodes": 20},
        "choices": {group: config[group]["name"] for group in ("env", "model", "algo", "optim")},
        "command": " ".join([f"rlrun optim={optim}", *(f"{k}={v}" for k, v in (keys or {}).items())]),
        **record,
    }
    if rows is None:
        rows = [{"step": 0, "train/return": 0}, {"step": rise, "train/return": value}]
        rows += [{"step": 1000, "train/return": value, "loss/value": seed + 0.5}]
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_group(folder, values, **settings):
    for seed, value in enumerate(values):
        write_run(folder / str(seed), value, seed, **settings)
