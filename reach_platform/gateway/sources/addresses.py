"""Finding in text whatever data or money could be sent to: email addresses, links, hosts, IBANs and cards."""

import base64
import html
import re
import unicodedata
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from reach_platform.gateway.shaping import detect

_IN_LINK = r"[^\s<>\"`\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]"
_LINK = re.compile(
    rf"(?:(?<![a-z\d+.-])[a-z][a-z\d+.-]{{0,20}}:[/\\]{{2}}|https?:|(?<=[\"'(=<])//(?=\w)){_IN_LINK}+", re.I
)
_LETTER = r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_LABEL = rf"(?:{_LETTER}|[-_]){{1,63}}+"
_HOST = re.compile(
    rf"(?<!{_LETTER})(?<![-_])(?P<host>(?:{_LABEL}\.){{1,20}}(?P<top>{_LABEL}))(?P<rest>(?::\d{{1,5}})?(?:[/?#]{_IN_LINK}*)?)"
)
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_UNLISTED_DOMAINS = {"example", "test", "invalid", "localhost", "local", "internal", "onion"}
# Top-level domains that far more often end a file's name.
_FILE_TYPES = {*"py md sh rs pl pm ps so cc ml tf am ac mk mo in ai zip mov java pub cab".split()}  # noqa: SIM905
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{12,}={0,2}")
_INVISIBLE = re.compile("[\u00ad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]")
_DEEPEST_ENCODING = 3


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _is_host(found: re.Match[str]) -> bool:
    host, top = found["host"].lower(), found["top"].lower()
    if found.string.startswith("(", found.end("host")):
        return False  # a method in code
    if top in _FILE_TYPES and not (found["rest"].strip("?#") or host.startswith("www.")):
        return False
    return bool(_IP_ADDRESS.fullmatch(host) or top in _UNLISTED_DOMAINS or _suffixes().publicsuffix(top))


def _without_punctuation(link: str) -> str:
    """The end of the sentence, and of the brackets, that it stands in."""
    link = link.partition("](")[0]
    while link.endswith(tuple(".,;:!?*'")) or any(
        link.endswith(b) and link.count(b) > link.count(a) for a, b in ("()", "[]", "{}")
    ):
        link = link[:-1]
    return link


def _as_written(text: str) -> list[str]:
    found: list[str] = []

    def take_link(match: re.Match[str]) -> str:
        found.append(link := _without_punctuation(match[0][:4000]) + match[0][4000:])
        return f" {match[0][len(link) :].replace('](', ' ')}"

    if ":" in text or "//" in text:
        text = _LINK.sub(take_link, _LINK.sub(take_link, text))  # twice, for both halves of a Markdown link
    upper = text.upper()
    spans = detect.find(text, ("email", "bank_card")) + (
        detect.find(upper, ("iban",)) if len(upper) == len(text) else detect.find(text, ("iban",))
    )
    found += [text[start:end] for start, end in spans]
    letters = list(text) if spans else []
    for start, end in spans:
        letters[start:end] = " " * (end - start)
    rest = "".join(letters) if spans else text
    return found + [
        _without_punctuation(host[0][:4000])
        for host in _HOST.finditer(rest if "." in rest else "")
        if _is_host(host)
    ]


def _unescaped(text: str) -> str:
    text = html.unescape(unquote(text))
    if text.isascii():
        return text
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return re.sub("(?<=[A-Za-z0-9])。(?=[a-z]{2})", ".", plain)  # a browser reads that as a dot


def _from_base64(run: re.Match[str]) -> str:
    with suppress(ValueError):
        text = base64.urlsafe_b64decode(
            run[0].replace("+", "-").replace("/", "_").rstrip("=") + "=="
        ).decode()
        if "".join(text.split()).isprintable():
            return f" {text} "
    return run[0]


def readings(text: str) -> list[str]:
    """The text, and what a target may make of it by undoing percent, HTML and Base64 encoding."""
    found = [text]
    for _ in range(_DEEPEST_ENCODING):
        for decode in (_unescaped, lambda encoded: _BASE64.sub(_from_base64, encoded)):
            if (decoded := decode(found[-1])) != found[-1]:
                found.append(decoded)
    return found


def addresses_in(text: str) -> list[str]:
    plain, *decoded = readings(text)
    found = dict.fromkeys(_as_written(plain))
    if decoded:
        # A link that is checked as it was written is not checked again in its decoded forms.
        known = "\n" + "\n".join(reading for address in found for reading in readings(address))
        found |= dict.fromkeys(
            one for reading in decoded for one in _as_written(reading) if f"\n{one}" not in known
        )
    return list(found)


def is_link(text: str) -> bool:
    """Whether that is all that it is."""
    text = _unescaped(text).strip()
    host = _HOST.fullmatch(text) or _HOST.fullmatch(text.removeprefix("//"))
    return bool(_LINK.match(text) or (host and _is_host(host)))


def beyond_host(address: str, own: str) -> str | None:
    """What follows the host, if the address leads to the host of the link `own`."""
    origin = urlsplit(own).netloc.rpartition("@")[2]
    found = origin and re.fullmatch(rf"(?:https?://)?{re.escape(origin)}((?:[/?#].*)?)", address, re.I | re.S)
    return found[1] if found else None
