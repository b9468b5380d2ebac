"""The GPUs that this process is offered, found without importing torch."""

import itertools
import os
import shutil
import subprocess

# A sweep sets it for a job that holds GPUs, which must then not fall back to the CPU.
LEASED_VARIABLE = "RLRUN_LEASED_GPUS"
CUDA_BUILD_HINT = (
    "Install a build of torch that fits the driver (https://pytorch.org/get-started/locally/), "
    "or set trainer.accelerator=cpu."
)


def offered_gpus() -> tuple[str, ...]:
    """Each by the name that selects it in CUDA_VISIBLE_DEVICES. torch may be unable to use them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        # CUDA reads the list up to its first invalid entry, which is why -1 hides every GPU.
        names = itertools.takewhile(_names_a_gpu, (name.strip() for name in listed.split(",")))
        return tuple(dict.fromkeys(names))
    if shutil.which("nvidia-smi") is None:
        return ()
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(filter(_names_a_gpu, answer.stdout.split()))


def _names_a_gpu(name: str) -> bool:
    return name.isdecimal() or name.startswith(("GPU-", "MIG-"))
