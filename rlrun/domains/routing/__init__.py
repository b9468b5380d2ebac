"""`rlrun solve`: decoding, local search and checking for the routing problems of `rlrun.envs.routing`."""

from rlrun.config.registry import Command, Domain

DOMAIN = Domain(
    commands={
        "solve": Command(
            "rlrun.domains.routing.command",
            "RUN FILE...",
            "solve TSPLIB, CVRPLIB or CSV files with a routing run",
        )
    },
    default_models={"atsp": "graph_attn", "op": "graph_attn"},
)
