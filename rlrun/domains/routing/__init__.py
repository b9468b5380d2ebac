"""Routing problems: TSP, asymmetric TSP, CVRP and orienteering as tensors, their files, and local search."""

from rlrun.config.registry import Command, Domain

DOMAIN = Domain(
    commands={
        "solve": Command(
            "rlrun.domains.routing.solve_command",
            "RUN FILE...",
            "solve TSPLIB, CVRPLIB or CSV files with a routing run",
        )
    },
    default_models={"atsp": "graph_attn", "op": "graph_attn"},
)
