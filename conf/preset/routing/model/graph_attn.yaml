defaults:
  - /preset/problem/model/graph_attn@_here_
  - _self_

# Routing scales each instance itself, files of any size included.
normalize_obs: false
