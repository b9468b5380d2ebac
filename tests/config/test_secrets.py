"""No secret reaches a run's folder or the terminal, and ordinary settings stay visible."""

import dataclasses
import json
import pickle
import shlex
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.config.compose import compose
from rlrun.config.overrides import apply_overrides, literal
from rlrun.config.secrets import REDACTED, Secrets, refuse_unstored
from rlrun.errors import UsageError

PLANTED = "zq7Planted41x"


def stored(*overrides):
    """The config and the command line, as a run would store them."""
    composed = compose(overrides)
    return composed.secrets.hide(dataclasses.asdict(composed.config)), list(map(composed.secrets.scrub, overrides))


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "{}", PLANTED) for name in ("openai_key", "key", "pwd", "vendorToken", "api_key_prod", "db_pass")),
        *((name, "{}", "ab1") for name in ("pwd", "token_2", "credentials.pin", "headers.X-Key", "APIKEY")),
        ("api_key", "{}", "12345678"),
        ("url", "https://{}@host/path", PLANTED),
        ("url", "https://{}:x-oauth-basic@host", PLANTED),
        ("url", "postgres://me:{}@host/db", "p@ss"),
        ("url", "https://host/a?page=2&access_token={}&x=1", PLANTED),
        ("url", "https://host/blob?sv=2020&sig={}", PLANTED),
        ("dsn", "Server=db;Uid=me;Pwd={};Port=1", "two words"),
        ("url", "https://{}@host", "sesame"),
        ("url", "https://me:{}@host/a", "zq7/41x"),
        ("url", "https://host/v3/{}", "9f86d081884c7d659a2feaa0c55ad015"),
        ("dsn", "me:{}@host:5432", PLANTED),
        ("dsn", "Driver={{ODBC}};PWD={{ab;{}}};UID=me", PLANTED),
        ("dsn", "Server=db;Pwd=ab&{};Port=1", PLANTED),
        ("flags", "curl -u me:{} host", PLANTED),
        ("header", "Cookie: theme=dark; sid={}", PLANTED),
        ("header", "Authorization:{}", PLANTED),
        *((name, "{}", "ab1") for name in ("passcode", "creds", "dbpass", "keys.openai")),
        ("key", "{}", "secret_name"),
        ("dsn", "Pwd={}", "ab1"),
        ("dsn", "host=db password={} port=1", PLANTED),
        ("header", "X-Key: {}", PLANTED),
        ("header", "Authorization: Bearer {}", PLANTED),
        ("body", '{{"user": "me", "api_key": "{}"}}', PLANTED),
        ("flags", "--fast --token {}", PLANTED),
        ("note", "{}", "sk-proj-" + "a1B2" * 8),
        ("note", "use {} here", "ghp_" + "aB3" * 12),
        *((name, "me:{}", secret) for name in ("login", "proxy_user") for secret in (PLANTED, "pw", "x y:z")),
        ("dsn", "host=db login=me@work.org:{} port=1", PLANTED),
        ("login", "{}", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"),
        ("login", "{}", "Zx8Qm2Lp0Vt7Kc4Hn9Rb1Ws6Yd3Fg5Ja"),
    ],
)
def test_a_secret_is_told_by_its_name_or_by_its_value(name, value, secret):
    config, command = stored(f"env.kwargs.{name}={literal(value.format(secret))}")
    assert secret not in json.dumps([config, command])
    assert REDACTED in json.dumps(config["env"]["kwargs"])


@pytest.mark.parametrize(
    "setting",
    [
        "hydra.job.env_set.OPENAI_KEY={}",
        "env.kwargs.arguments=[--password,{}]",
        "env.kwargs.headers=[[X-Key,{}]]",
        "env.wrappers=[{{id:a.B,kwargs:{{key:{}}}}}]",
        "env.kwargs.pwd={} env.kwargs.pwd=another",
        "env.kwargs.pwd=${{oc.env:NOT_SET,{}}}",
        "env._target_=a.B env.key={}",
        "env.kwargs={{login:me:{},n:1}}",
        "env.kwargs.login=${{oc.env:NOT_SET,me:{}}}",
    ],
)
def test_a_secret_is_found_wherever_the_config_holds_it(setting):
    assert PLANTED not in json.dumps(stored(*setting.format(PLANTED).split()))


@pytest.mark.parametrize(
    "setting",
    [
        "start_token=alpha",
        "pad_token=0",
        "eos_token=<|endoftext|>",
        "obs_key=achieved_goal",
        "key=gold",
        "keys=[left,right]",
        "max_tokens=1000000",
        "tokenizer=gpt2-medium",
        "token_type=bearer",
        "revision=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "repository=ssh://git@host/project.git",
        "maker=my.auth:Login",
        "task=MiniGridDoorKey16x16EnvWithLava",
        "weights=Qwen/Qwen2.5-0.5B-Instruct-GPTQ-Int4",
        "monkey=rhesus",
        "donkey=track_2",
        "key=observation",
        "keys=[position,achieved_goal]",
        "filter_keys=[observation,touch_sensors]",
        "price_key=adj_close",
        "base_token=USDC",
        "think_token=<|im_start|>",
        "budget_tokens=1000000",
        "password_length=8",
        "prompt='Find the secret: it is in room 3'",
        "url=https://host:8080/user@2/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "maker=./envs/a.py:Env",
        "login=me",
        "user=people.py:Greedy",
        "login=https://host/login",
    ],
)
def test_an_ordinary_setting_stays_visible(setting):
    assert compose([f"env.kwargs.{setting}"]).secrets == Secrets()


@pytest.mark.parametrize(
    ("given", "recorded"),
    [
        ("env.kwargs={pwd:tiger,n:1}", "env.kwargs={pwd:<redacted>,n:1}"),
        ("env.kwargs.login=me:pw", "env.kwargs.login=me:<redacted>"),
        ("env.kwargs.auth=['me','tiger']", "env.kwargs.auth=['<redacted>','<redacted>']"),
    ],
)
def test_short_secrets_leave_the_commands_lists_and_mappings(given, recorded):
    assert stored(given)[1] == [recorded]


def test_every_secret_that_a_stored_run_lacks_is_named_at_once():
    with pytest.raises(UsageError, match=r"env\.kwargs\.pwd holds a secret.* for env\.kwargs\.key\.$"):
        refuse_unstored({"env.kwargs.pwd": REDACTED, "seed": 1, "env.kwargs.key": REDACTED})


@pytest.mark.parametrize("value", [PLANTED, "7", "linear", "two words"])
def test_a_value_from_the_environment_is_stored_as_its_reference(monkeypatch, value):
    monkeypatch.setenv("V", value)
    monkeypatch.setenv("N", "3")
    settings = [
        "env.kwargs.login=${oc.env:V}",
        "env.kwargs.url='a/${env.kwargs.login}/${seed}'",
        "logger.group=${oc.env:V}",
    ]
    settings += ["env.kwargs.n=${oc.decode:${oc.env:N}}", "seed=${oc.decode:${oc.env:N}}", "hydra.job.env_copy=[V]"]
    assert compose(settings).config.env.kwargs == {"login": value, "url": f"a/{value}/3", "n": 3}
    config, _ = stored(*settings)
    reference, number = "${oc.env:V}", "${oc.decode:${oc.env:N}}"
    assert config["env"]["kwargs"] == {"login": reference, "url": f"a/{reference}/{number}", "n": number}
    assert (config["logger"]["group"], config["trainer"]["env_set"]) == (reference, {"V": reference})
    assert (config["seed"], config["optim"]["schedule"]) == (3, "linear")
    assert value not in json.dumps(list(compose(settings).seeded.values()))


@given(st.text("ab1 '\"\\,=&%é/", min_size=2, max_size=8))
def test_a_secret_is_scrubbed_however_it_is_quoted(middle):
    secret = f"zq7{middle}x41"
    secrets = Secrets({secret: REDACTED})
    for spelled in (repr, json.dumps, literal, shlex.quote, urllib.parse.quote, urllib.parse.quote_plus):
        assert "zq7" not in secrets.scrub(f"failed for {spelled(secret)}.")


def test_a_checkpoint_gets_its_secret_back_from_the_resumed_config():
    first, second = (compose([f"env.kwargs.pwd={secret}"]).secrets for secret in (PLANTED, PLANTED.upper()))
    masked = first.mask({"env": pickle.dumps({"url": f"a/{PLANTED}"}), "own": [PLANTED, 1]})
    assert PLANTED not in repr(masked)
    state = second.unmask(masked)
    assert (pickle.loads(state["env"]), state["own"]) == ({"url": f"a/{PLANTED.upper()}"}, [PLANTED.upper(), 1])


def test_a_secret_that_is_given_again_stays_hidden_whatever_its_key_is_called():
    first = compose([f"+api_key={PLANTED}", "env.kwargs.login=me-${api_key}"])
    config = first.secrets.hide(dataclasses.asdict(first.config))
    resumed, secrets = apply_overrides(config, [f"env.kwargs.login=me-{PLANTED}"])
    assert secrets.hide(resumed)["env"]["kwargs"] == {"login": f"me-{REDACTED}"}
    assert secrets.unmask(first.secrets.mask([PLANTED])) == [PLANTED]


def test_a_folders_name_has_no_secret():
    settings = ["seed=1", f"env.kwargs.key={PLANTED}", "hydra.run.dir=${hydra.job.override_dirname}"]
    assert str(compose(settings).run_dir) == "seed=1"
