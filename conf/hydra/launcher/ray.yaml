# Merged into the config of hydra-ray-launcher. Without an address, Ray starts a cluster on this machine.
_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher
ray:
  init:
    address: null
    include_dashboard: false
  remote:
    num_cpus: null  # null asks for a core for each of a job's threads
    num_gpus: 0
    max_retries: 3  # a job whose node is lost resumes on another
