"""Games in which a policy picks among each prompt's responses, judged by pairwise preferences."""

from rlrun.config.registry import Domain
from rlrun.domains.preference.keys import NashAlgo, PreferenceEnv

DOMAIN = Domain(kinds={"env": {"preference": PreferenceEnv}, "algo": {"nash_md": NashAlgo}})
