# Search with Optuna, on the validation score. The keys are named as in Hydra's Optuna plugin.
defaults:
  - sampler: tpe
  - _self_

_target_: rlrun.sweep.search.Search
direction: maximize
n_trials: 20
n_jobs: null  # trials at a time; null fills this machine, and means 4 on a cluster
max_failure_rate: 1.0  # give up once more than this share of n_trials has failed
storage: null  # an Optuna database URL, to share the study or to view it in optuna-dashboard
study_name: null
params: null  # the search space, as `key: sweep`; sweeps on the command line add to it
