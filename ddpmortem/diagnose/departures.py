"""Why a rank that had no error of its own was not with the others: it ended, ran out of data, or skipped a step."""

import re
from itertools import islice

from msgspec.structs import replace

from ddpmortem.correlate.history import Spoken
from ddpmortem.diagnose.scene import Scene
from ddpmortem.diagnose.survival import says_done
from ddpmortem.diagnose.troubles import Trouble
from ddpmortem.facts.claims import Claim
from ddpmortem.facts.events import Mark, Saved
from ddpmortem.facts.phrases import ranks_phrase
from ddpmortem.facts.sources import Span

_EPOCH_END = re.compile(
    r"(?i)\bepoch\b.{0,20}\b(?:done|finished|ended|completed?)\b|\b(?:end of|finished|completed) (?:epoch|data)"
)
_BATCHES = re.compile(r"(?i)(\d{1,9}) (?:batches|steps per epoch)|(?:batches|len\(\w*loader\))[^\d\n]{1,14}(\d{1,9})")
_SKIPS = re.compile(r"(?i)\bskip")
_STEPS_COMPARED = 2000
_RECENT_STEPS = 2


def last_word(rank: int, scene: Scene) -> Spoken | None:
    """The rank's last ordinary line, before any error."""
    errors = {(t.seen.stretch, t.seen.event.offset) for t in scene.troubles if t.rank == rank}
    for spoken in scene.attempt.history.last_words(rank, 80):
        line = spoken.line
        is_error = (spoken.stretch, line.offset) in errors or line.text.startswith((" ", "Traceback", '{"'))
        if not is_error and ".cpp:" not in line.head and not line.head.endswith("]: "):
            return spoken
    return None


def farewell(rank: int, scene: Scene) -> Spoken | None:
    """The line in which a rank said that it had finished."""
    return next((spoken for spoken in scene.attempt.history.last_words(rank) if says_done(spoken)), None)


def has_left(rank: int, scene: Scene) -> bool:
    if rank in scene.complained or (rank in scene.exits.stopped and rank not in scene.left):
        return False
    return rank in scene.left or farewell(rank, scene) is not None


def ran_out_of_data(ranks: list[int], others: list[int], scene: Scene) -> str | None:
    """A sentence on why we think that these ranks had fewer batches than the others."""
    if not ranks or not others:
        return None
    who, history = ranks_phrase(ranks, capital=True), scene.attempt.history
    for count in (_stated_batches, _bar_length):
        mine = count(ranks[0], scene)
        theirs = None if mine is None else count(others[0], scene)
        if mine is not None and theirs is not None and mine != theirs:
            return f"{who} had {mine} batches per epoch, and rank {others[0]} had {theirs}." if mine < theirs else None
    own, other = _epochs(ranks[0], scene), _epochs(others[0], scene)
    if early := [step for step, epoch in own.items() if epoch > other.get(step, epoch)]:
        return f"{who} began a new epoch at step {min(early)}, before the others."
    ended = [
        any(_EPOCH_END.search(s.line.text) for s in history.last_words(rank, 12)) for rank in (ranks[0], others[0])
    ]
    return f"{who} had reached the end of the epoch, and the others had not." if ended == [True, False] else None


def _stated_batches(rank: int, scene: Scene) -> int | None:
    attempt = scene.attempt
    for stretch in (attempt.history.files_of(rank) or attempt.history.files_of(None))[:8]:
        span = Span(stretch.start, min(stretch.stop, stretch.start + (4 << 20)))
        for line in attempt.reader.lines(stretch.log.source, span, ("atches", "per epoch", "oader)")):
            if (found := _BATCHES.search(line.text)) and attempt.ids.rank_of(stretch.log, line.speaker) == rank:
                return int(found[1] or found[2])
    return None


def _bar_length(rank: int, scene: Scene) -> int | None:
    last = scene.attempt.history.last_step(rank)
    return last.progress.total if last else None


def _epochs(rank: int, scene: Scene) -> dict[int, int]:
    """The epoch of each recent step, where steps count on across epochs."""
    last = scene.attempt.history.last_step(rank)
    if last is None or last.progress.epoch is None:
        return {}
    steps = islice(scene.attempt.history.steps_backwards(last.stretch), _STEPS_COMPARED)
    pairs = {(s.progress.step, s.progress.epoch) for s in steps if s.rank == rank}
    found = {step: epoch for step, epoch in pairs if step is not None and epoch is not None}
    return found if len(found) == len(pairs) else {}


def with_departure(claim: Claim, scene: Scene) -> Claim:
    """A claim that ranks were missing, made exact if they had simply ended or run out of data."""
    ranks, attempt = claim.ranks, scene.attempt
    # A stalled rank has to be stopped. If torchrun stopped all but these, they were gone already.
    is_gone = scene.exits.launcher == "torchrun" and scene.exits.accounted_for == attempt.ids.world - len(ranks)
    is_gone = (
        is_gone
        and not claim.cause.endswith("whole_node")
        and not set(ranks) & (scene.exits.stopped.keys() | scene.complained.keys())
    )
    left = is_gone or all(has_left(rank, scene) for rank in ranks[:4])
    why = ran_out_of_data(ranks, claim.victims[:1], scene)
    if not left and not why:
        return _with_unfinished_save(claim, scene)
    marks = [mark for mark in attempt.all(Mark) if mark.rank == ranks[0] and mark.fact.what in ("left", "finished")]
    said = farewell(ranks[0], scene) or next(iter(marks), None)
    them = "it" if len(ranks) == 1 else "them"
    what = "ran out of data" if why else "ended without an error"
    return replace(
        claim,
        cause="desync.uneven_inputs" if why else "desync.early_exit",
        summary=f"{ranks_phrase(ranks, capital=True)} {what} while {ranks_phrase(claim.victims)} still needed {them}.",
        evidence=list(dict.fromkeys([*([attempt.quote(said)] if said else []), *claim.evidence]))[:3],
        details=([why] if why else []) + claim.details,
        confidence="likely",
    )


def _with_unfinished_save(claim: Claim, scene: Scene) -> Claim:
    """The job's last step began a save, and the missing rank is the one that writes."""
    attempt = scene.attempt
    save = next(reversed(attempt.all(Saved)), None)
    if save is None or claim.cause != "desync.missing_rank" or claim.ranks != [save.rank or 0]:
        return claim
    step = attempt.history.step_before(save.stretch, save.event.offset) if save.fact.step is None else save.fact.step
    if "saving" not in save.event.text.lower() or step is None or step < (attempt.history.step_for([]) or 0):
        return claim
    evidence = list(dict.fromkeys([attempt.quote(save), *claim.evidence]))
    details = ["It had begun to save a checkpoint.", *claim.details]
    return replace(claim, cause="desync.missing_rank.saving", evidence=evidence, details=details)


def caught_before(claim: Claim, scene: Scene) -> Trouble | None:
    """An error that only the ranks at fault caught, and that they fell out of step after."""
    caught = [
        t
        for t in scene.troubles
        if t.survived and t.role == "cause" and not (t.raised and t.raised.origin == "ignored")
    ]
    shared = {trouble.cause for trouble in caught if trouble.rank in claim.victims}
    own = (t for t in reversed(caught[-50:]) if t.rank in (None, *claim.ranks) and t.cause not in shared)
    return next((trouble for trouble in own if _made_it_fall_behind(trouble, claim.ranks, scene)), None)


def _made_it_fall_behind(trouble: Trouble, ranks: list[int], scene: Scene) -> bool:
    """It came during training, and the rank either skipped work because of it or logged no more."""
    attempt, stretch, offset = scene.attempt, trouble.seen.stretch, trouble.seen.event.offset
    above = attempt.reader.lines_backwards(stretch.log.source, stretch.start, offset)
    around = [
        *islice(above, 2 + len(trouble.raised.lines) if trouble.raised else 0),
        *islice(attempt.reader.lines(stretch.log.source, Span(offset, stretch.stop)), 3),
    ]
    skippers = {attempt.ids.rank_of(stretch.log, line.speaker) for line in around if _SKIPS.search(line.text)}
    last = attempt.history.last_step(ranks[0]) or attempt.history.last_step()
    if last is None or not {trouble.rank, *skippers} & set(ranks):
        return False
    if last.stretch is stretch and not any(attempt.history.steps_backwards(stretch, offset)):
        return False
    if skippers or trouble.is_a("memory.gpu_oom"):
        return True
    later = {step.progress.step for step in islice(attempt.history.steps(stretch, offset), 400)}
    is_retry = trouble.raised is not None and trouble.raised.origin == "retried"
    return last.stretch is stretch and len(later) <= _RECENT_STEPS and not is_retry
