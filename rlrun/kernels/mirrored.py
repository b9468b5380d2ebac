"""The torch code that the kernels repeat. Where it is no longer what they were written from, they step aside.

After changing such code and its kernel alike, `python -m rlrun.kernels.mirrored` prints the new digests.
"""

import functools
import hashlib
import inspect
import pkgutil
from types import CodeType
from typing import Any

HEAD = {
    "rlrun.algos.objectives:Objective": "f235dc1faed5",
    "rlrun.models.distributions:Categorical": "7f6974df923d",
    "rlrun.models.distributions:Gaussian": "4ba71d6315c3",
    "rlrun.models.distributions:ActionHead": "7f12f207c54f",
    "rlrun.models.policy:FlatPolicy.forward": "b911cf575ada",
}
# Only the kernels that run the whole MLP repeat these.
NETWORK = {
    "rlrun.models.mlp:Mlp": "a111a40a5ded",
    "rlrun.models.mlp:hidden_layers": "df3bd76a0dc6",
    "rlrun.models.mlp:features": "6d2c715fc7d8",
    "rlrun.models.normalizer:Normalizer.forward": "f46278ed585d",
    "rlrun.models.policy:FlatPolicy.prepare": "8a7197a68271",
    "rlrun.models.policy:FlatPolicy.outputs": "c177a878c37b",
}
# Only the kernel that takes whole passes of updates repeats these.
UPDATE = {
    "rlrun.algos.policy_gradient:PolicyGradient._step": "cfee6780bc2b",
    "rlrun.algos.updater:Updater.accept": "0e0eb8d12c89",
    "rlrun.algos.updater:Updater.step": "4bf7b9c644e3",
    "rlrun.optim.stepper:Stepper.clip": "6369b3e3b068",
    "rlrun.optim.stepper:Stepper.step": "1062f4c1df1a",
    "rlrun.optim.lion:lion_direction": "bf003d6b0a76",
    "rlrun.optim.lion:PerTensorOptimizer.step": "dc6095d0e82d",
    "rlrun.optim.lion:Lion.direction": "5333d0eaba2b",
    "rlrun.optim.hybrid:Hybrid.direction": "0bf5ab9e54be",
}
# Only the kernel that plays a whole rollout on a compiled env repeats these.
ROLLOUT = {
    "rlrun.algos.algorithm:Algorithm.act": "0fe4907ccfcb",
    "rlrun.collect.step_collector:StepCollector.collect": "133c210e5a08",
    "rlrun.envs.actions:ActionLayout.for_env": "3566b5e56cd3",
    "rlrun.envs.compiled.env:CompiledEnv.reset": "125c6eed7f23",
    "rlrun.envs.compiled.env:CompiledEnv.step": "13ad642f537f",
}
# Only the compiled DQN repeats these.
DQN = {
    "rlrun.algos.dqn:Dqn.loss": "69e1b216fd57",
    "rlrun.algos.dqn:Dqn.descend": "359c6def3f20",
    "rlrun.algos.dqn:q_values": "005e01a1973d",
}
# Only the compiled SAC repeats these.
SAC = {
    "rlrun.algos.sac:Sac": "6e7c6f64280b",
    "rlrun.algos.sac:Twins": "eb779f86e427",
    "rlrun.models.squashed:SquashedGaussian": "8dacedcedadb",
    "rlrun.models.squashed:SquashedHead": "1bfa69cc47b4",
    "rlrun.models.squashed:SquashedPolicy": "3f4660955699",
    "rlrun.models.q_network:QLayers": "7f40e9a79206",
    "rlrun.models.q_network:QNetwork": "6aa4e0abad46",
}
# Only the kernels of the MLP with memory repeat these.
MEMORY = {
    "rlrun.models.recurrence:Recurrence": "5524be5052f8",
    "rlrun.models.recurrence:Tower": "8988ad8b554e",
    "rlrun.models.recurrence:RecurrentMlp": "4f9c8a392f56",
    "rlrun.models.recurrent_policy:RecurrentPolicy": "bc6900015887",
}
# Only the kernels for frames that share a background repeat this.
FRAMES = {
    "rlrun.models.cnn:ImageEncoder": "79b9ab3d9e0e",
}


def changed(mirrored: dict[str, str]) -> list[str]:
    """The names whose code was edited, or replaced in this process."""
    return [name for name, known in mirrored.items() if digest(pkgutil.resolve_name(name)) != known]


def digest(code: Any) -> str:
    members = vars(code).values() if isinstance(code, type) else [inspect.unwrap(code)]
    # Later Pythons give a class functions of their own making, which have no source.
    functions = [item for item in members if inspect.isfunction(item) and not item.__name__.startswith("__annotate")]
    return hashlib.sha256("".join(_source(function.__code__) for function in functions).encode()).hexdigest()[:12]


@functools.cache
def _source(code: CodeType) -> str:
    try:
        return inspect.getsource(code)
    except OSError:  # typed into an interpreter
        return ""


if __name__ == "__main__":
    for name in changed(HEAD | NETWORK | UPDATE | ROLLOUT | DQN | SAC | MEMORY | FRAMES):
        print(f'    "{name}": "{digest(pkgutil.resolve_name(name))}",')
