"""Telling passwords, keys and tokens from ordinary settings, by their names and by their values."""

import enum
import os
import re
from collections.abc import Iterator, Sequence

# Words of a name that always mean a secret, and words that may also mean a mapping's key or a text's token.
_SECRET_WORDS = re.compile(
    r"\w*(password|passwd|passphrase|passcode|secret|credential|apikey|pwd)s?|(db|user|admin)pass|pw|creds?|mnemonic|"
    r"auth|authorization|bearer|cookies?"
)
_AMBIGUOUS_WORDS = re.compile(r"(?!(mon|don|tur|hoc|hot)key)\w*(key|token)s?|pass|pat|sig|signature|jwt|sas|otp|pin")
_SERVICES = re.compile(
    r"x|api|app|access|auth|secret|private|licen[sc]e|session|service|subscription|refresh|client|account|master|"
    r"signing|encryption|shared|db|user|admin|login|bot|wandb|hf|hub|openai|anthropic|aws|azure|google|github|slack|"
    r"gemini|groq|mistral|cohere|openrouter|kaggle|stripe|alpaca|binance|broker|exchange|vendor"
)
_HARMLESS_WORDS = re.compile(
    r"start|end|stop|pad|padding|eos|bos|unk|sep|cls|mask|special|max|min|num|first|last|forward|backward|"
    r"obs|observation|action|reward|state|info|image|pixel|goal|agent|sort|index|column|metric|success|"
    r"filter|base|quote|budget|total"
)
# Beside those, the words of a value that names a field.
_FIELD_WORDS = re.compile(r"id|name|target|feature|label|position|velocity|time|timestamp|date|price|close|return|cost")
# Under these mappings, a key or a token is always a credential.
_CREDENTIAL_HOLDERS = re.compile(r"\w*headers|env_set|environ|env_vars")
_IDENTIFIER_WORDS = re.compile(r"id|target|name|revision|commit|sha\d*|hash|checksum|digest|md5|uuid|seed")

_PLAIN_WORD = re.compile(r"[<\[|/ ]*[A-Za-z][a-z]{0,7}[>\]|]*|<[|/]?[A-Za-z_]+\|?>|\W*\w?\W*")
_NUMBER = re.compile(r"[-+]?[\d_]*\.?\d+(e[-+]?\d+)?")
_ISSUED = re.compile(
    r"(?<![\w-])(?:(?:sk|pk|rk|gsk|xai|glpat|pypi|xox[a-z]|wandb_v1|github_pat)[-_](?=[\w-]*\d)[\w-]{16,}"
    r"|(?:gh[pousr]|hf|npm)_[A-Za-z\d]{20,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*KEY-----|$)"
)
_AFTER_MARKER = re.compile(
    r"\b(?:Bearer|Basic|Token) (?=[\w.~+/=-]*[\d=])([\w.~+/=-]{8,})"
    r"|(?:hooks\.slack\.com/services|/api/webhooks)/([\w/-]+)"
    r"|(?:^|(?<= ))(?:-u|--user) [\"']?[\w.@-]+:([^\s\"']+)"
    r"|\b(?i:cookie): ?([^\"'\n]+=[^\"'\n]+)"
    r"|\b(?i:authorization):(?!Bearer|Basic|Token)([^\s\"',}]+)"
)
# A password may hold a slash, where digits before it would be a port. Without a scheme, a port or a path must follow.
_USER_INFO = re.compile(
    r"(?P<web>https?)?://(?P<user>[^/\s:@]*)(?::(?P<password>[^/\s]*|(?!\d+/)[^\s@,'\"]+))?@"
    r"|(?:^|(?<=[='\"]))\w+[:/](?P<schemeless>[^/\s:]+)@(?=tcp\(|[\w.-]+(?::\d{2,5}\b|/))"
)
# A name whose value may be USER:PASSWORD.
_LOGIN = re.compile(r"(?i).*(log_?[io]n|user(_?(name|info|pass))?)s?")
_USER_AND_PASSWORD = re.compile(r"[\w.@+\\-]+(?<!\.py):(?!//)(\S.*)")
_WORDS_OF_PROSE = re.compile(r"([a-z]{1,8} ){2}[a-z]")  # as after the colon of "Find the secret: it is in room 3"
_URL_PATH = re.compile(r"https?://[^/\s]+(/[^\s?'\"]*)")
# `name=value` in a query, a DSN or an override; `Name: value` in a header or in JSON; `--name value`.
_PAIR = re.compile(
    r"""(?<![\w.-])(?:--(?P<flag>[\w-]{1,80})\ +(?!-)
        |(?P<header>\w{1,40}-[\w-]{1,40}):\ ?
        |-{0,2}(?P<name>\w[\w.-]{0,120})(?:\ ?=\ ?|["']:\ ?|:\ ))
    (?=(?:(?:Bearer|Basic|Token)\ )?
       (?:"(?P<double>[^"]*)|'(?P<single>[^']*)|\{(?P<braced>[^}:,]*)\}
          |(?P<dsn>[^;='"]+(?=;))|(?P<bare>[^\s&;'"]+)))""",
    re.VERBOSE,
)


class Suspicion(enum.IntEnum):
    """How strongly a name suggests that its value is a secret."""

    NONE = 0
    MENTIONED = 1  # token_type, key_prod
    LIKELY = 2  # key, vendor_token
    CERTAIN = 3  # password, api_key


def is_secret(path: Sequence[str], value: object) -> bool:
    """Whether the whole value is a secret. `path` is its name, after those of the mappings that hold it."""
    if type(value) not in (str, int) or not path or path[-1] == "_target_":
        return False
    text = str(value)
    level = suspicion(path)
    if text.lower() in ("", "null", "none", "true", "false"):
        return False
    if _NUMBER.fullmatch(text):  # a short one is a setting, as in pad_token=0
        is_password = level == Suspicion.CERTAIN and bool(re.search(r"pass|pwd?$", path[-1], re.IGNORECASE))
        return is_password or (level >= Suspicion.LIKELY and text.isdecimal() and len(text) >= 6)
    if level == Suspicion.CERTAIN:
        return True
    if names_a_file(text):
        return False
    if level == Suspicion.LIKELY:
        return not all(is_plain_word(item) or _names_a_field(item) for item in text.strip("[]").split(","))
    if level == Suspicion.MENTIONED and re.fullmatch(r"(?=.*\d)[\w+/=-]{10,}", text):
        return True
    return _looks_random(text) and not any(map(_IDENTIFIER_WORDS.fullmatch, _words(path[-1])))


def secrets_inside(text: str, called: str = "") -> Iterator[tuple[int, int]]:
    """The start and end of each secret within a longer text, such as a URL, a DSN, a header or a command.

    `called` is the text's own name, if it is a setting's value.
    """
    yield from _password_of_login(called, text, 0, len(text))
    yield from (match.span() for match in _ISSUED.finditer(text))
    yield from (match.span(match.lastindex or 0) for match in _AFTER_MARKER.finditer(text))
    for match in _USER_INFO.finditer(text):
        user = match["user"]
        password = match["password"]
        # In https://TOKEN@host and https://TOKEN:x-oauth-basic@host, the user's name is the secret.
        stands_alone = not password or password.startswith("x-") or len(password) == 1
        if user and ((stands_alone and (match["web"] or not is_plain_word(user))) or _looks_random(user)):
            yield match.span("user")
        yield from (match.span(group) for group in ("password", "schemeless") if match[group])
    for url in _URL_PATH.finditer(text):
        for part in re.compile(r"[\w-]+").finditer(text, *url.span(1)):
            if _looks_random(part[0]) and len(part[0]) not in (40, 64):  # those are commits and checksums
                yield part.span()
    for match in _PAIR.finditer(text):
        name = match["flag"] or match["header"] or match["name"]
        group = next(group for group in ("double", "single", "braced", "dsn", "bare") if match[group] is not None)
        value = match[group]
        if group == "bare" and not value.startswith(("[", "{")):
            value = value.rstrip(",]})")
        elif group == "bare" and not value.endswith(("]", "}")):
            continue  # only the start of a list or a mapping, up to its first quote
        is_sentence = match["name"] and match[0].endswith(": ") and _WORDS_OF_PROSE.match(text, match.end())
        span = match.start(group), match.start(group) + len(value)
        if is_secret(name.split("."), value) and not is_sentence:
            yield span
        else:
            yield from _password_of_login(name, text, *span)


def suspicion(path: Sequence[str]) -> Suspicion:
    """What a name says of its value. All that lies under `credentials` is secret, whatever it is called."""
    *holders, own = map(_own_suspicion, path)
    in_holder = any(_CREDENTIAL_HOLDERS.fullmatch(name.lower()) for name in path[:-1])
    is_services_key = Suspicion.LIKELY in holders and _SERVICES.fullmatch(path[-1].lower())  # keys.openai
    if Suspicion.CERTAIN in holders or (in_holder and own == Suspicion.LIKELY) or is_services_key:
        return Suspicion.CERTAIN
    return max(own, Suspicion.MENTIONED) if in_holder or Suspicion.LIKELY in holders else own


def is_plain_word(text: str) -> bool:
    """Whether the text is one short word or a number, such as `alpha` or `<eos>`, which no service issues."""
    return bool(_PLAIN_WORD.fullmatch(text) or _NUMBER.fullmatch(text))


def names_a_file(text: str) -> bool:
    """Whether the text is the path of a file or a folder."""
    return os.sep in text and os.path.exists(os.path.expanduser(text))


def _password_of_login(name: str, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if _LOGIN.fullmatch(name) and (match := _USER_AND_PASSWORD.fullmatch(text, start, end)):
        yield match.span(1)


def _names_a_field(text: str) -> bool:
    """Whether the text reads as a key of an observation or a table, such as `achieved_goal` or `state_0`."""
    is_name = re.fullmatch(r"[a-z]{1,12}(_[a-z]{1,12}){0,2}(_\d)?", text)
    words = [word.removesuffix("s") for word in _words(text)]
    is_known = any(_HARMLESS_WORDS.fullmatch(word) or _FIELD_WORDS.fullmatch(word) for word in words)
    return bool(is_name) and is_known and not _own_suspicion(text)


def _own_suspicion(name: str) -> Suspicion:
    words = [word for word in _words(name) if word not in ("value", "string", "str") and not word.isdecimal()]
    if not words:
        return Suspicion.NONE
    *qualifiers, last = words
    if _SECRET_WORDS.fullmatch(last) or words in (["token"], ["pass"]):
        return Suspicion.CERTAIN
    if _AMBIGUOUS_WORDS.fullmatch(last):
        if any(map(_SERVICES.fullmatch, [*qualifiers, re.sub(r"(key|token)s?$", "", last)])):
            return Suspicion.CERTAIN
        return Suspicion.NONE if any(map(_HARMLESS_WORDS.fullmatch, qualifiers)) else Suspicion.LIKELY
    mentions = any(_SECRET_WORDS.fullmatch(word) or _AMBIGUOUS_WORDS.fullmatch(word) for word in qualifiers)
    return Suspicion.MENTIONED if mentions else Suspicion.NONE


def _words(name: str) -> list[str]:
    """Of snake_case, kebab-case or camelCase, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _looks_random(text: str) -> bool:
    """Generated keys are long, and change between letters, capitals and digits far more often than names do."""
    if re.fullmatch(r"(?=.*\d)(?=.*[a-f])[\da-f]{32,}", text):
        return True
    if not re.fullmatch(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[\w+/=-]{24,}", text):
        return False
    longest = max(re.split(r"[-_/]", text), key=len)
    return len(longest) >= 16 and len(_words(longest)) >= 0.36 * len(longest)
