"""Choosing checked actions for every row of a buffer."""

import math

import numpy as np

from rlrun.collect.actor import Acted, Actor
from rlrun.envs.group import EnvGroup
from rlrun.envs.observations import Arrays
from rlrun.guards.outputs import output_record
from rlrun.guards.records import Fault
from rlrun.models.sequences import MEMORY


def checked_act(
    actor: Actor,
    envs: EnvGroup,
    obs: Arrays,
    mask: np.ndarray | None,
    noise: np.ndarray | None,
    live: np.ndarray,
    rows: list[int] | None = None,
) -> Acted:
    """Only `live` entries can be at fault. `rows` says which buffer row each entry is, if not its own."""
    try:
        acted = actor.act(obs, mask, noise)
    except Fault as fault:
        fault.evidence = actor.policy.evidence(obs=obs, mask=mask)
        raise
    # A NaN or inf in either vector reaches their product. A bad action always has a bad log-probability.
    if envs.faults.check and not math.isfinite(acted[1].dot(acted[2]) + (acted[3].sum() if len(acted) > 3 else 0)):
        spec = actor.policy.spec
        states = [(MEMORY, state.sum(1)) for state in acted[3:]]
        for field, values in (("action", acted[1]), ("value", acted[2]), *states):
            for entry in np.flatnonzero(live & ~np.isfinite(values))[:1].tolist():
                copy, slot = divmod(rows[entry] if rows else entry, spec.slots)
                record = output_record(actor.policy, field, values[entry], spec.agents[slot] if spec.agents else None)
                raise Fault(envs.locate(copy, record).record, actor.policy.evidence(obs=obs, mask=mask, row=entry))
    return acted
