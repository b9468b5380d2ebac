"""A run's adapter, or its whole model, as a folder that peft or transformers loads without rlrun."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from rlrun.domains.preference.text.policy import LanguagePolicy
from rlrun.domains.preference.text.pretrained import quietly
from rlrun.envs.spec import SOLE_POLICY
from rlrun.errors import UsageError
from rlrun.inference.saved import SavedRun

MODEL_CARD = "README.md"  # peft writes an empty form


def export_model(saved: SavedRun, out: Path, agent: str | None, probabilities: bool) -> list[dict[str, Any]]:
    if agent or probabilities:
        raise UsageError(f"{'--agent' if agent else '--probabilities'} does not apply to a language model.")
    if out.suffix == ".onnx" or out.is_file():
        raise UsageError(f"A language model is exported to a folder, as in --out adapter, and not to {out}.")
    if (out / "config.json").exists():
        raise UsageError(f"{out} already holds a model, which this would spoil. Choose another folder.")
    policy = saved.policies()[SOLE_POLICY]
    assert isinstance(policy, LanguagePolicy)
    if policy.frozen is not None and (out / "adapter_config.json").exists():
        raise UsageError(f"{out} holds an adapter, which transformers would load with this. Choose another folder.")
    network: Any = policy.network
    # The embeddings are never resized, and peft would ask the hub whether they were.
    options = {"save_embedding_layers": False} if policy.frozen is None else {}
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as draft, quietly(), warnings.catch_warnings(action="ignore"):
            network.save_pretrained(draft, **options)
            policy.codec.tokenizer.save_pretrained(draft)
            names = sorted(set(os.listdir(draft)) - {MODEL_CARD})
            for name in names:
                Path(draft, name).replace(out / name)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror or error}.") from error
    return [{"file": str(out / name), "agents": [], "inputs": [], "outputs": []} for name in names]
