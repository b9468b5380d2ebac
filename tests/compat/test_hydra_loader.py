import logging

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

from rlrun.compat.hydra_loader import hide_optuna_plugin
from rlrun.config.compose import compose


def test_composing_leaves_a_callers_own_hydra_app_as_it_was(tmp_path, cli):
    (tmp_path / "app.yaml").write_text("mine: 1")
    handlers = list(logging.getLogger().handlers)
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        composed = compose(["hydra.run.dir=here", "logger.name=${hydra:run.dir}"], [tmp_path])
        assert "Config search path" in cli("--info", "searchpath").stdout
        assert hydra.compose("app") == {"mine": 1}
    assert composed.config.logger.name == "here"
    assert not HydraConfig.initialized()
    assert logging.getLogger().handlers == handlers


def test_the_optuna_plugins_schema_does_not_bind_our_sweeper():
    ConfigStore.instance().store("optuna", {"theirs": 1}, group="hydra/sweeper")
    hide_optuna_plugin()
    assert "optuna.yaml" not in ConfigStore.instance().list("hydra/sweeper")
