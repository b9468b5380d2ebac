"""All the evidence of a run, the weightiest first."""

import dataclasses

from rlrun.diagnosis.evidence.bounds import bounds
from rlrun.diagnosis.evidence.case import Case, Evidence
from rlrun.diagnosis.evidence.critic import critic
from rlrun.diagnosis.evidence.curve import curve
from rlrun.diagnosis.evidence.discount import discount
from rlrun.diagnosis.evidence.entropy import entropy
from rlrun.diagnosis.evidence.episodes import episodes
from rlrun.diagnosis.evidence.experiments import experiments
from rlrun.diagnosis.evidence.rewards import rewards
from rlrun.diagnosis.evidence.updates import updates
from rlrun.diagnosis.evidence.warned import warned

OF_THE_RUN = (warned, curve, episodes)
OF_EACH_POLICY = (experiments, critic, entropy, updates, rewards, bounds, discount)


def ranked(case: Case) -> list[Evidence]:
    found = [item for kind in OF_THE_RUN for item in kind(case)]
    for policy in case.policies():
        who = ", ".join(policy.agents) or None
        found += [dataclasses.replace(item, agent=who) for kind in OF_EACH_POLICY for item in kind(policy)]
    strongest: dict[tuple[str, str | None], Evidence] = {}
    for item in sorted(found, key=lambda item: -item.weight):
        strongest.setdefault((item.code, item.agent), item)
    return list(strongest.values())
