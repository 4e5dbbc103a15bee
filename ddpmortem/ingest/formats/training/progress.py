"""Steps, losses and checkpoint saves, in the usual styles of progress line."""

import math
import re
from functools import cache, lru_cache

import regex
from msgspec import Struct
from msgspec.structs import replace

from ddpmortem.facts.events import BadLoss, Fact, Progress, Saved
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.ingest.formats.displayed.printed_data import is_lone_field, is_settings, without_samples
from ddpmortem.ingest.formats.line_parser import LineParser, reads
from ddpmortem.ingest.formats.training.bars import RECENT_LINES, bar_in
from ddpmortem.ingest.formats.training.shared_lines import prints_in
from ddpmortem.ingest.lines.prefixes import find_tag
from ddpmortem.ingest.lines.split_cache import shape_of

WORDS = ("step", "Step", "STEP", "iter", "Iter", "it/s", "s/it", "poch", "POCH", "loss", "Loss", "atch ", "update")
"""A progress line holds one of these, unless `--step-pattern` describes it."""
SAVE_WORDS = ("Saving ", "saving ", "Saved ", "saved ", " saved:")
RESUME_WORDS = ("esum", "oaded checkpoint", "ontinuing training")
EPOCH_WORDS = ("poch", "POCH")

# Another print may follow a value with no space between.
_VALUE = (
    r"(-?\d{1,12}(?:\.\d{1,20}(?:[eE][+-]?\d{1,3})?|(?:[eE][+-]?\d{1,3})?(?!\w))"
    r"|[+-]?(?:nan|NaN|NAN|inf|Inf)(?![a-z_]))"
)
_LOSS = lazy_regex(
    rf"""(?<![\w/])((?:[A-Za-z]{{1,20}}[ _/]){{0,2}}?[Ll]oss(?:[_/][A-Za-z]{{1,12}})?)['"]?(?: ?[:=]| is)?\s{{0,8}}"""
    rf"""(?:tensor\(|['"\[])?{_VALUE}"""
)
_NOT_TRAINING = lazy_regex(r"(?i)val|test|best|lowest|min|max|scale|weight|coef|window|thresh|target|prev|dev[ _/]")
_GRADIENT = lazy_regex(
    rf"""(?<!max[ _])(?<!clip[ _])([Gg]rad(?:ient)?[ _]?[Nn]orm|\bgnorm)['"]?(?: ?[:=]| )\s{{0,8}}"""
    rf"""(?:tensor\(|['"])?{_VALUE}"""
)
_NUMBER = (
    r"""['"]?\s{0,12}[:=#]?\s{0,12}(?!\[\d+, )['"\[(]?\s{0,8}"""
    r"(\d{1,3}(?:,\d{3})+|\d{1,12})(?![\d_A-Za-z%]|\.\d)(?:\s?/\s{0,9}(\d{1,12}))?"
)
_GLOBAL_STEP = lazy_regex(rf"(?i)\b(?:global[_ ]?step|num_updates){_NUMBER}")
_STEP = lazy_regex(
    rf"(?i)(?<![\w/.-])(?<!per )(?<!per train )(?<!per training )"
    rf"(?:train[_/]|training_)?(?:step|iter(?:ation)?)(?:\(train\))?{_NUMBER}"
)
_BATCH = lazy_regex(rf"(?i)(?<![\w/.-])(?<!per )(?:batch(?:_idx)?|it|update|steps(?=: )){_NUMBER}")
_BRACKETS = lazy_regex(
    r"(?i)(?:epoch(?:\(train\))?:?|train:) {0,4}\[?\d{1,9}(?:/\d{1,9})?\]? {0,4}\[ {0,8}(\d{1,12})/ {0,8}(\d{1,12})"
)
_EPOCH = lazy_regex(
    r"""(?i)(?<![\w/-])(?:epoch(?:\(train\))?['"]?\s?[:=]?|train:(?= \d+ \[))\s{0,4}\[?(\d{1,9})(?![\d_])"""
)
_EVALUATION = lazy_regex(r"(?i)\b(?:eval(?:uat\w+)?|val(?:id\w*)?|test(?:ing)?)[ :\]]{1,3}$")
_NOT_PROGRESS = lazy_regex(
    r"(?i)resum|\bsav(?:e|ed|ing)\b|\bload(?:ed|ing)\b|warm-?up (?:step|iter)|slurmstepd|srun:|\.{5}|trace cache|"
    r"before iteration|\berror\b:|^\s*File \"|\b(?:every|until|will|max|total|last|start(?:ing)?(?: at| from)?) "
    r"(?:\w+ )?(?:step|iter)"
)
_SAVED = lazy_regex(r"(?i)\bsav(?:ed|ing)\b")
_SAVED_THING = lazy_regex(r"(?i)checkpoint|ckpt|snapshot|\bstate\b|\bmodel\b|\.pth?\b")
_NOT_SAVED = lazy_regex(r"(?i)fail|error|\bnot\b|skip|will be|config|tokeniz|optimizer state|scheduler|sampler|random")
_SAVED_PATH = lazy_regex(
    r"""(?:\b(?:to|at|in|as)|:) +['"]?([\w.~-]*[/\\][^\s'",]*[\w/]|[\w.-]+\.(?:pth?|ckpt|bin))|(\S+\.(?:pth?|ckpt))\b"""
)
_SAVED_STEP = lazy_regex(r"(?i)(?:step|iter(?:ation)?|checkpoint|ckpt)[ _=:-]{0,10}(\d{1,12})\b")
_LOADED = lazy_regex(
    r"(?i)\b(?:resum|load|restor)ing (?:(?:the|training|model|states?|weights|checkpoint|ckpt|path|from|at):? ){1,7}"
    r"""['"]?([\w.~-]*/[^\s'",]*\w|[\w.=-]+\.(?:pth?|ckpt|bin|safetensors))"""
)
_RESUMED = lazy_regex(r"(?i)\bresum(?:ed|ing)\b|loaded checkpoint|continuing training from")
_REACH = 1500


class _Figures(Struct, frozen=True):
    """Where they stand in a line."""

    is_progress: bool
    """Not counting a bar."""
    loss: slice | None
    epoch: slice | None
    step: slice | None = None
    total: slice | None = None


@cache
def step_expression(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern)


@lru_cache(maxsize=RECENT_LINES)
def parse_progress(text: str, step_pattern: str | None = None) -> Progress | None:
    """What a line says about training, or None if it is no progress line."""
    text = text[:_REACH] if step_pattern is not None else without_samples(text[:_REACH])
    figures = _figures_in(shape_of(text))
    loss = None if figures.loss is None else float(text[figures.loss])
    epoch = None if figures.epoch is None else int(text[figures.epoch])
    if step_pattern is not None:
        return _custom(text, step_pattern, loss, epoch)
    if bar := bar_in(text):
        is_training = bar.work != "evaluation" and (bar.work != "other" or loss is not None)
        return Progress(bar.done, loss, epoch, bar.total) if is_training else None
    if figures.step is None:
        return Progress(None, loss, epoch) if figures.is_progress else None
    total = None if figures.total is None else int(text[figures.total])
    return Progress(int(text[figures.step].replace(",", "")), loss, epoch, total)


@lru_cache(maxsize=RECENT_LINES)
def _figures_in(shape: bytes) -> _Figures:
    """Progress lines differ in their digits, which no expression here tells apart, so each shape is searched once."""
    text = shape.decode()
    loss, epoch = _place(training_loss(text), 2), _place(_epoch(text), 1)
    if bar_in(text) or is_settings(text) or (not loss and (_NOT_PROGRESS.search(text) or is_lone_field(text))):
        return _Figures(False, loss, epoch)
    step = _GLOBAL_STEP.search(text) or _STEP.search(text) or _BRACKETS.search(text)
    if step is None and (loss or epoch):
        step = _BATCH.search(text)
    if step is None:
        return _Figures(bool(loss or (epoch and len(text) < 200)), loss, epoch)
    if _EVALUATION.search(text, max(0, step.start() - 16), step.start()):
        return _Figures(True, loss, epoch)
    return _Figures(True, loss, epoch, _place(step, 1), _place(step, 2))


def _place(found: re.Match[str] | None, group: int) -> slice | None:
    return slice(*found.span(group)) if found and found[group] else None


def training_loss(text: str) -> re.Match[str] | None:
    """Its name and its value."""
    losses = _LOSS.finditer(text) if "oss" in text else ()
    return next((found for found in losses if not _NOT_TRAINING.search(found[1])), None)


def _epoch(text: str) -> re.Match[str] | None:
    lowered = text.lower()
    return _EPOCH.search(text) if "epoch" in lowered or "train:" in lowered else None


def _custom(text: str, pattern: str, loss: float | None, epoch: int | None) -> Progress | None:
    try:
        found = step_expression(pattern).search(text, timeout=1)
        if found is None:
            return None
        named = found.groupdict()
        return Progress(int(named.get("step") or found[1]), float(named["loss"]) if named.get("loss") else loss, epoch)
    except (TimeoutError, TypeError, ValueError):
        return None


def gradient_norm(text: str) -> float | None:
    found = _GRADIENT.search(without_samples(text[:_REACH]))
    return float(found[2]) if found else None


def bad_loss_parser(step_pattern: str | None) -> LineParser:
    nans = [before + word for before in " =:('" for word in ("nan", "NaN", "NAN")]
    ends = (*" ,|)}][\n\r\x1b", "rank", "Rank", "step", "Step", "epoch", "Epoch", "iter", "Iter")
    infinities = [before + "inf" + after for before in " =:-" for after in ends]

    @reads(*nans, *infinities, "'inf'")
    def bad_loss(text: str) -> Fact | None:
        prints = prints_in(text[:_REACH])
        bad = [(fact, said) for said in prints if (fact := _bad_value(said, step_pattern))]
        if not bad:
            return None
        first = bad[0][0]
        tags = (find_tag(said) for fact, said in bad if fact == first)
        return replace(first, tags=tuple(int(tag[1]) if tag else None for tag in tags)) if len(prints) > 1 else first

    return bad_loss


def _bad_value(text: str, step_pattern: str | None) -> BadLoss | None:
    progress = parse_progress(text, step_pattern) if step_pattern or "oss" in text or "orm" in text else None
    if progress is None:
        return None
    for name, value in (("loss", progress.loss), ("gradient norm", gradient_norm(text))):
        if value is not None and not math.isfinite(value):
            return BadLoss(name, str(value), progress.step, progress.epoch)
    return None


def loaded_path(text: str) -> str | None:
    """The checkpoint that a line says is being read."""
    found = _LOADED.search(text, 0, _REACH)
    return found[1] if found else None


def is_resume(text: str) -> bool:
    return _RESUMED.search(text, 0, _REACH) is not None


@reads(*SAVE_WORDS)
def saved(text: str) -> Fact | None:
    text = text[:_REACH]
    if not _SAVED.search(text) or not _SAVED_THING.search(text):
        return None
    path = _SAVED_PATH.search(text)
    if _NOT_SAVED.search(text, 0, path.start() if path else len(text)):
        return None
    step = _SAVED_STEP.search(text)
    if not step and not path:
        return None
    return Saved(int(step[1]) if step else None, (path[1] or path[2]) if path else None, "saved" in text.lower())
