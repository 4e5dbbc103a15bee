"""Finds a new run whose only sign is that training steps follow a launcher's failure summary."""

from itertools import islice

from ddpmortem.correlate.attempts.endings import Over
from ddpmortem.correlate.attempts.probe import Probe
from ddpmortem.correlate.logs import LogSection
from ddpmortem.facts.events import Exit

_STEPS_AS_PROOF, _STEPS_BEFORE_FINISH = 20, 2


def after_last_launcher(section: LogSection, probe: Probe) -> list[int]:
    """Ranks flush their output before their launcher's summary, and the first node's is the one that logs."""
    ends = [end for end in probe.ends(section) if end.over is not Over.TRAINING]
    summaries = [end.event for end in ends if type(end.event.fact) is Exit and end.event.fact.summary]
    if not summaries or any(type(e.fact) is Exit and e.fact.rank != e.fact.local for e in summaries):
        return []
    last, summary = ends[-1].event, summaries[-1].writer
    start = probe.line_end(section.log, last.offset)
    steps = [*islice(probe.steps(section.log, start, section.stop), _STEPS_AS_PROOF * 16)]
    own = (step for step in steps if (step.line.writer.node, step.line.writer.task) == (summary.node, summary.task))
    finish = probe.ends(section)[-1].event.offset  # of the training, if it lies behind the last failure
    places = {(step.epoch, step.step): step.line.offset for step in own}
    has_finished = sum(offset < finish for offset in places.values()) >= _STEPS_BEFORE_FINISH
    return [start] if has_finished or len(places) >= _STEPS_AS_PROOF else []
