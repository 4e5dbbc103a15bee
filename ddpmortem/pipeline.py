"""Runs the stages, from paths to an `Analysis`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import regex

from ddpmortem.catalog.loader import load_catalog
from ddpmortem.errors import InputError, UsageError
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Source
from ddpmortem.ingest.read import Reader
from ddpmortem.ingest.scan import Digest, scan_small
from ddpmortem.inputs.discover import discover
from ddpmortem.inputs.jobs.split import Job, split_jobs
from ddpmortem.inputs.limits import DEFAULT_LIMITS, Limits
from ddpmortem.inputs.private_folder import private_folder
from ddpmortem.inputs.problems import is_our_cut, weightiest
from ddpmortem.report.masking import mask
from ddpmortem.workers.batches import collector_paused
from ddpmortem.workers.first_look import FirstLook
from ddpmortem.workers.local import OnProgress, scan_all

if TYPE_CHECKING:
    from ddpmortem.analysis import Analysis


@dataclass(frozen=True, kw_only=True)
class Options:
    source: Sequence[str] = ()
    patterns: Sequence[str] = ()
    step_pattern: str | None = None
    job: str | None = None
    attempt: int | None = None
    workers: int | None = None
    scheduler: str | None = None
    baseline: str | None = None
    limits: Limits = DEFAULT_LIMITS
    temporary_folder: str | None = None


def run(paths: Sequence[str], options: Options, on_progress: OnProgress | None = None) -> "Analysis":
    def while_scanning(done: int, total: int) -> None:
        import_module("ddpmortem.analysis")  # It takes a tenth of a second, which the workers need not wait for.
        if on_progress is not None:
            on_progress(done, total)

    catalog, limits = load_catalog(options.patterns), options.limits
    spec = ScanSpec(catalog.signatures, _checked_step_pattern(options.step_pattern))
    checked = None
    if options.source:  # first, so that a wrong path is refused at once
        from ddpmortem.analysis import check_source

        checked = check_source(options.source)
    with collector_paused(), ExitStack() as resources:
        spool = Path(resources.enter_context(private_folder(options.temporary_folder)))
        scan_early = None if options.scheduler else partial(scan_small, spec=spec, limits=limits)
        first_look = FirstLook(scan_early, options.workers, while_scanning)
        found = discover(paths, spool, limits, first_look.checks)
        jobs = split_jobs(found)
        job = _chosen_job(jobs, options.job)
        readable = [item for item in job.sources if item.kind != "other"]
        digests = scan_all(
            readable, spec, limits, options.workers, while_scanning, options.scheduler, scanned=first_look.digests
        )
        _require_input(paths, found, digests)
        from ddpmortem.analysis import ScannedJob, analysis_of

        reader = resources.enter_context(closing(Reader(limits)))
        analysis = analysis_of(
            ScannedJob(found, job, digests, spec, limits, spool, reader), catalog, checked, options.attempt
        )
        report = analysis.report
        if len(jobs) > 1:
            report.job, report.other_jobs = mask(job.name), [mask(other.name) for other in jobs if other is not job]
        if options.baseline is not None:
            from ddpmortem.baseline.compare import compare

            with run([options.baseline], replace(options, baseline=None, source=(), job=None, attempt=None)) as good:
                report.baseline = compare(analysis.state, good.state, good.report)
        analysis.resources = resources.pop_all()
        return analysis


def check(paths: Sequence[str], patterns: Sequence[str] = ()) -> "Analysis":
    """The source checks alone."""
    from ddpmortem.analysis import analysis_of_source

    return analysis_of_source(paths, load_catalog(patterns))


def _checked_step_pattern(pattern: str | None) -> str | None:
    try:
        if pattern is not None and regex.compile(pattern).groups == 0:
            raise UsageError(r"--step-pattern needs a group around the number, as in 'update (\d+)'")
    except regex.error as error:
        raise UsageError(f"--step-pattern is not a valid expression: {error}") from error
    return pattern


def _chosen_job(jobs: list[Job], name: str | None) -> Job:
    if name is None:
        return jobs[-1]
    named = [job for job in jobs if job.name == name] or [job for job in jobs if name in job.name]
    if len(named) != 1:
        names = ", ".join(job.name for job in jobs[-20:]) if len(jobs) > 1 else "only one job"
        raise UsageError(f"--job {name} names {'several jobs' if named else 'no job'}; the input holds {names}")
    return named[0]


def _require_input(paths: Sequence[str], found: list[Source], scanned: list[tuple[Source, Digest]]) -> None:
    if any(source.size and not (digest.problem or "").startswith("skipped") for source, digest in scanned):
        return
    problems = [(source.name, weightiest(digest.problem, source.problem) or "empty") for source, digest in scanned]
    problems += [(source.name, source.problem or "skipped") for source in found if source.kind == "other"]
    problems.sort(key=lambda named: not is_our_cut(named[1]))
    why = "it holds no files" if not problems else "{}: {}".format(*problems[0])
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    raise InputError(f"no log, dump or trace could be read in {', '.join(paths)}; {why}{more}")
