"""Splits a job's logs into attempts, so that all files are cut at the same restarts, requeues and appended runs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from heapq import nlargest
from itertools import pairwise

from ddpmortem.correlate.attempts.appended import OtherFiles, appended_runs
from ddpmortem.correlate.attempts.endings import Over, before_last_failure, before_second_deaths, end_in
from ddpmortem.correlate.attempts.probe import SHUTDOWN_SECONDS, Probe
from ddpmortem.correlate.attempts.restarts import Restarts
from ddpmortem.correlate.attempts.unfolding import parts_of
from ddpmortem.correlate.logs import Log, LogSection, whole_of
from ddpmortem.correlate.timestamp_reader import TimestampReader
from ddpmortem.facts.events import Mark
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.ingest.read import Reader

_ASKED_FIRST = 4
_PROVED = OtherFiles(prove_rerun=True)
_MOST_ATTEMPTS = 1000
"""Any before these are shown as one."""


def split_attempts(
    logs: Sequence[Log], spec: ScanSpec, reader: Reader, timestamps: TimestampReader
) -> list[list[LogSection]]:
    probe = Probe(spec, reader, timestamps)
    restarts = Restarts(probe)
    parts = {
        log: parts_of(whole_of(log), restarts.boundaries(log), probe) for log in logs if log.path_info.attempt is None
    }
    _split_appended(parts, probe)
    last_folder: dict[str, int] = defaultdict(int)
    for log in logs:
        if log.path_info.attempt:
            last_folder[log.path_info.origin] = max(last_folder[log.path_info.origin], log.path_info.attempt)
    count = max([1, *map(len, parts.values()), *(last + 1 for last in last_folder.values())])
    if count == 1:
        return [[parts[log][0] if log in parts else whole_of(log) for log in logs]]
    reference = next((own for own in parts.values() if len(own) == count), [])
    moments = [_moment_between(*pair, probe) for pair in pairwise(reference)]
    last_ends = _kinds_of_end(reference[-1], probe) if reference else set()
    attempts: list[list[LogSection]] = [[] for _ in range(min(count, _MOST_ATTEMPTS))]
    for log in logs:
        if log.path_info.attempt is not None:
            # Each node counts its own failures, so only their last attempts are sure to be the same one.
            own, later = [whole_of(log)], last_folder[log.path_info.origin] - log.path_info.attempt
        else:
            own, later = parts[log], 0
            if len(own) == 1:
                cuts = restarts.retries(log)[1 - count :] or _following(own[0], last_ends, moments, probe)
                own = parts_of(own[0], cuts, probe)
            if last_ends - {Over.TRAINING} and sum(part.start < part.stop for part in own) < count:
                own = [*own[:-1], *parts_of(own[-1], before_last_failure(probe.ends(own[-1]), spec), probe)]
        for index, part in enumerate(own, len(attempts) - later - len(own)):
            if part.start < part.stop or len(own) == 1:
                attempts[max(index, 0)].append(part)
    return attempts


def _split_appended(parts: dict[Log, list[LogSection]], probe: Probe) -> None:
    """A run writes to all of its files, so thousands are searched only once the likeliest have shown a second run."""

    def runs_of(log: Log, others: OtherFiles) -> list[LogSection]:
        return [run for part in parts[log] for run in appended_runs(part, probe, others)]

    @cache
    def another_opens_again(log: Log) -> bool:
        return any(len(runs_of(other, _PROVED)) > len(parts[other]) for other in likeliest if other is not log)

    def behind_first_end(log: Log) -> int:
        for event in log.digest.events:
            if end_in(event, probe.spec):
                return log.digest.size - event.offset
        return 0

    texts = [log for log in parts if log.source.kind == "text"]
    likeliest = nlargest(_ASKED_FIRST, texts, key=behind_first_end)
    likeliest += nlargest(_ASKED_FIRST, texts, key=lambda log: log.digest.size)
    likeliest = list(dict.fromkeys(likeliest))
    parts |= {log: runs_of(log, OtherFiles(open_again=partial(another_opens_again, log))) for log in likeliest}
    if all(len(own) == 1 for own in parts.values()):
        # Only the .err may show that runs ended, and only the .out that as many began.
        for log in likeliest:
            cuts = before_second_deaths(probe.ends(parts[log][0]))
            if cuts and any(len(runs_of(other, _PROVED)) == len(cuts) + 1 for other in likeliest if other is not log):
                parts[log] = parts_of(parts[log][0], cuts, probe)
                break
        else:
            return
    parts |= {log: runs_of(log, OtherFiles()) for log in texts if log not in likeliest}
    count = max(map(len, parts.values()))
    for log in texts:
        # Each rank may flush an opening of its own into a shared file, which gives too many.
        if len(parts[log]) < count and len(runs := runs_of(log, _PROVED)) <= count:
            parts[log] = runs


def _moment_between(earlier: LogSection, later: LogSection, probe: Probe) -> float | None:
    """Other files may go on after this one's last time, so the later run's first line counts if it has one."""
    ended = probe.last_time(earlier.log, earlier.start, earlier.stop)
    is_start = (type(event.fact) is Mark and event.fact.what == "start" for event in later.events[:1])
    began = probe.first_time(later.log, later.start, later.stop if any(is_start) else later.start + 1)
    times = [ended and ended.time, began and began.time - SHUTDOWN_SECONDS]
    return max(filter(None, times), default=None)


def _following(whole: LogSection, last_ends: set[Over], moments: list[float | None], probe: Probe) -> list[int]:
    """Cuts for a file that shows none itself, such as the .out beside an .err."""
    if not moments:
        return []
    starts = [e.offset for e in whole.events if type(e.fact) is Mark and e.fact.what == "start"]
    if len(starts) == len(moments) + 1 and all(b - a > 2000 for a, b in pairwise(starts)):
        return starts[1:]
    # Where the last run finished, the errors in a file without times are an earlier one's.
    is_outlived = last_ends == {Over.TRAINING} and _kinds_of_end(whole, probe) - {Over.TRAINING, Over.PERHAPS}
    if is_outlived and not probe.first_time(whole.log, 0, whole.stop):
        return [whole.stop]
    cuts = [0]
    for moment in moments:
        cuts.append(cuts[-1] if moment is None else probe.first_later(whole.log, cuts[-1], whole.stop, moment))
    return cuts[1:]


def _kinds_of_end(section: LogSection, probe: Probe) -> set[Over]:
    return {end.over for end in probe.ends(section)}
