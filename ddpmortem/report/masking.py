"""Reports get pasted in public, so what looks like a secret is masked and control characters are removed.

Every expression here takes time in proportion to the text, however it is made.
"""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.report.secret_forms import FORMS, Form

MASK = "[masked]"
# A token may follow an escape such as `\n` or `%3D`, in a repr or a URL.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_TOKENS = lazy_regex(
    rf"(?=[hagwAysxndprGt]){_START}"
    r"(?:(?:hf|api_org|gh[pousr]|gsk|npm|r8|[sr]k_live|tgp_v1)_[A-Za-z0-9]{16,}|github_pat_\w{16,}|gl(?:pat|cbt|rt|dt|ptt)-[\w.-]{16,}"
    r"|wandb_v\d_\w{16,}|(?:AKIA|ASIA)[A-Z0-9]{12,}|AIza[\w-]{20,}|ya29\.[\w.-]{16,}|sk-[\w-]{20,}"
    r"|xox[abprs]-[\w-]{10,}|nvapi-[\w-]{16,}|dapi[0-9a-f]{24,}|pypi-AgE[\w-]{16,}"
    r"|(?:dckr_pat_|GOCSPX-|xai-|pplx-)[\w-]{24,})"
    r"|(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}(?:\.[\w-]*)?"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*(?:\n[A-Za-z0-9+/=]+$)*",
    re.MULTILINE,
)
# On a line of its own, the body of a private key lacks the heading by which `mask` knows it.
_KEY_BODY = lazy_regex(r"(?<!\S)(?=[A-Za-z0-9+/]{60,76}={0,2}\s*$)(?=\S*\d)(?=\S*[A-Z])(?=\S*[a-z])\S+")
_ITEM_CHARS = 600
_NAME_ALONE = lazy_regex(
    r"""(?<![\w.-])(?:(?P<option>--[\w-]{1,80})|(?P<field>name["']?: ["']?)?(?P<key>[\w.-]{1,80}))["']?"""
    r"(?(option),?|(?(field),?|:(?P<block> [>|]-?)?(?: [\[{])?))(?: \\)?\s{0,80}$"
)
_VALUE_ALONE = lazy_regex(
    r"""(?<![^\s:"'])(?:value["']?: )?(?P<value>"[^"]+"|'[^']+'|[^\s"',]*[^\s"',:\\])[,\]) \\\r]{0,80}$"""
)
_INDENTED = lazy_regex(r"(?<=  )(?P<value>\S[^\r]*)")
_LETTERS = lazy_regex(r"[A-Za-z]+")
_ANY_WORD = lazy_regex("|".join(sorted({re.escape(word) for form in FORMS for word in form.words})))
_CONTROL = lazy_regex(r"\x1b\[[0-9;]{0,40}m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def mask(text: str) -> str:
    text = _TOKENS.sub(MASK, _CONTROL.sub("", text))
    lowered = text.lower()
    if not _ANY_WORD.search(lowered):
        return text
    for form in FORMS:
        if any(map(lowered.__contains__, form.words)):
            text = form.pattern.sub(partial(_without_secret, form), text)
    return text


def _without_secret(form: Form, found: re.Match[str]) -> str:
    return found[1] + MASK if form.is_secret(found[0][len(found[1]) :]) else found[0]


def mask_line(line: str) -> str:
    """For a line of a log that is shown without those before it."""
    return _KEY_BODY.sub(MASK, mask(line))


def mask_below(above: str, line: str) -> str:
    """Masks a value whose name stands on the line above, as in a list or YAML that is printed one item a line."""
    name = _NAME_ALONE.search(above, max(len(above) - _ITEM_CHARS, 0)) if _ANY_WORD.search(above.lower()) else None
    if name and name["block"] and (text := _INDENTED.search(line, name.start())):  # all of it is the value, words too
        is_secret = MASK in mask(f"{name['key']}: {''.join(text['value'].split())}")
        if is_secret and _share_a_prefix(name, text):
            return line[: text.start()] + MASK + line[text.end("value") :]
    value = name and _VALUE_ALONE.search(line, max(len(line) - _ITEM_CHARS, 0))
    if not name or not value or not _share_a_prefix(name, value):
        return line
    joined = f"{name['option']} {value['value']}" if name["option"] else f"{name['key']}: {value['value']}"
    shown = mask(joined).partition(" ")[2]
    return line[: value.start("value")] + shown + line[value.end("value") :]


def _share_a_prefix(name: re.Match[str], value: re.Match[str]) -> bool:
    """What stands before the two can only be a prefix, which differs in its numbers at most."""
    return _LETTERS.findall(name.string, 0, name.start()) == _LETTERS.findall(value.string, 0, value.start())


def mask_lines(lines: Sequence[str]) -> list[str]:
    return [mask(mask_below(above, line)) for above, line in pairwise(["", *lines])]


def excerpt(text: str, length: int = 300) -> str:
    """Masked first, so that a cut cannot hide a secret from the mask."""
    masked = mask(text[: length + 600]).strip()
    is_whole = len(masked) <= length and len(text) <= length + 600
    return masked if is_whole else masked[: length - 1].rstrip() + "…"
