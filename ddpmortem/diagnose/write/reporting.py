"""Assembles the report of one job from the verdicts on its attempts and the checks of its source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ddpmortem.catalog.loader import Catalog
from ddpmortem.correlate.attempt import Attempt
from ddpmortem.diagnose.state.code.user_code import SourceTree
from ddpmortem.diagnose.state.job_kind.start_up import job_stage, unjoined
from ddpmortem.diagnose.state.job_state import JobState
from ddpmortem.diagnose.state.training.gpu_holders import snapshot_for
from ddpmortem.diagnose.verdict import Verdict, failure_of, judge
from ddpmortem.diagnose.write.checkpoints import checkpoint_values, lineage_of
from ddpmortem.diagnose.write.consequences import consequences_of, fates_of, heard_from, last_checkpoint
from ddpmortem.diagnose.write.findings import Writer, evidence_of
from ddpmortem.diagnose.write.next_steps import next_steps, recorder_values
from ddpmortem.facts.claims import Claim
from ddpmortem.report.masking import mask
from ddpmortem.report.model import Checkpoint, Fate, Finding, Harmless, Report

_OTHER_ATTEMPTS = 8


@dataclass
class SourceEvidence:
    tree: SourceTree
    claims: Sequence[Claim] = ()
    explains: Callable[[Claim, Claim], str | None] = lambda found, root: None
    if_logs_agree: Sequence[Claim] = ()


def report_on(attempts: Sequence[Attempt], state: JobState, source: SourceEvidence) -> Report:
    attempt = state.attempt
    verdict = judge(state)
    _add_source(verdict, source)
    root, has_failed = verdict.root, verdict.outcome == "failed"
    fates = fates_of(state, root, has_failed)
    if root is not None and has_failed:
        suffered = {*root.victims, *fates.get("timed_out", ()), *fates.get("lost_peer", ()), *fates.get("stopped", ())}
        root.victims = sorted(suffered - set(root.ranks))
        if root.step is not None and root.step == attempt.history.step_for(root.ranks):
            root.epoch = attempt.history.epoch_for(root.ranks)
        if len(root.ranks) == 1 and (init := attempt.ids.devices.get(root.ranks[0])):
            root.values["device_index"] = str(init.device)
    checkpoint, lineage = last_checkpoint(state, has_failed), lineage_of(attempts[: attempt.number + 1])
    for earlier in lineage[1:]:
        if checkpoint is None and (checkpoint := last_checkpoint(JobState(earlier, state.catalog), True)):
            checkpoint.seconds_before_end = None
    if root is not None:
        root.values = root.values | checkpoint_values(root, checkpoint, state, lineage)
    writer, values = Writer(state.catalog, source.tree), _job_values(state)
    findings = [writer.finding(root, "root", values)] if root else []
    findings += [writer.finding(claim, "symptom", values | {"then": "then"}) for claim in verdict.symptoms]
    for other in [other for other in attempts if other is not attempt][-_OTHER_ATTEMPTS:]:
        findings += _other_failure(other, state.catalog, writer)
    findings += [writer.finding(claim, "warning", values) for claim in verdict.warnings]
    if checkpoint is not None and checkpoint.path is not None:
        checkpoint.path = mask(checkpoint.path)
    end = None if has_failed else state.survival.clean_end.shown
    ids, period, sound = attempt.ids, attempt.period, state.sound_checkpoint
    return Report(
        outcome=verdict.outcome,
        world_size=ids.world if ids.world_is_exact else None,
        root_cause=findings[0] if root else None,
        findings=findings,
        last_checkpoint=checkpoint,
        sound_checkpoint=Checkpoint(step=sound.step, path=sound.path and mask(sound.path)) if sound else None,
        next_steps=next_steps(state, root if has_failed else None) if has_failed or root is None else [],
        consequences=[mask(text) for text in consequences_of(state, root, fates)] if root and has_failed else [],
        fates=[Fate(fate=fate, ranks=ranks) for fate, ranks in sorted(fates.items(), key=lambda item: item[1][:1])],
        heard=heard_from(state),
        world_size_is_stated=ids.world_is_declared,
        harmless=[
            Harmless(cause=c.cause, summary=writer.summary(c), evidence=evidence_of(c.evidence[0]))
            for c in verdict.harmless
        ],
        notes=["Nothing shows a second node, so local ranks are treated as global."]
        if ids.assumed_single_node and root and root.ranks
        else _curve_notes(state) + _memory_notes(state, root),
        finished=evidence_of(attempt.quote(end)) if end else None,
        last_step=_last_step(state),
        last_epoch=attempt.history.epoch_for([]),
        attempt=attempt.number,
        attempts=len(attempts),
        hosts=sorted(map(mask, set(ids.hosts.values()))),
        seconds=round(period[1] - period[0], 3) if period else None,
        profile={name: mask(value) for name, value in state.profile.values.items()},
    )


def _last_step(state: JobState) -> int | None:
    logged, curve = state.attempt.history.step_for([]), state.trends.curves.loss
    return curve.points[-1].step if logged is None and curve.points and curve.section is None else logged


def _curve_notes(state: JobState) -> list[str]:
    """Where metrics are given, what was not judged."""
    curve, files = state.trends.curves.loss, [source.name for source, digest in state.attempt.metrics if digest.points]
    notes = []
    if curve.section is None and set(files) - set(curve.readers):
        notes.append(mask(f"Of {len(files)} metric files, the newest was analyzed: {curve.points[-1].file}."))
    if files and curve.is_gan_or_rl:
        notes.append("This looks like a GAN or RL loss, so it was checked only for NaN.")
    return notes


def _memory_notes(state: JobState, root: Claim | None) -> list[str]:
    """Whoever gives a snapshot of a healthy run wants to know what is in it."""
    held = None if root else snapshot_for(state.attempt, [])
    return [mask(sentence) for sentence in held.sentences()] if held else []


def _add_source(verdict: Verdict, source: SourceEvidence) -> None:
    """Findings in the source sharpen a verdict from the logs, and stand in for one where there is none."""
    root, claims = verdict.root, list(source.claims)
    for claim in [*claims, *source.if_logs_agree] if root else ():
        assert root is not None
        if sentence := source.explains(claim, root):
            verdict.root = replace(
                root,
                details=[*root.details, sentence],
                evidence=root.evidence + claim.evidence[:1],
                correction=claim.correction,
                location=root.location or claim.location,
            )
            claims = [other for other in claims if other is not claim]
            break
    if root is None and claims and claims[0].confidence != "possible":
        verdict.outcome, verdict.root = "suspect", claims.pop(0)
    verdict.warnings[:0] = claims


def _other_failure(attempt: Attempt, catalog: Catalog, writer: Writer) -> list[Finding]:
    state = JobState(attempt, catalog)
    failure = failure_of(state)
    if failure is None:
        return []
    return [writer.finding(failure, "warning", _job_values(state)).model_copy(update={"attempt": attempt.number})]


def _job_values(state: JobState) -> dict[str, str]:
    ids = state.attempt.ids
    start_up = job_stage(state) | unjoined(state)
    return recorder_values(state) | start_up | ({"world_size": str(ids.world)} if ids.world_is_exact else {})
