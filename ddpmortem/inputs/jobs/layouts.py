"""The ways in which several jobs lie in one folder. Each function gives the jobs that it sees, oldest first."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.sources import Source
from ddpmortem.inputs import names
from ddpmortem.inputs.jobs import github
from ddpmortem.inputs.jobs.heads import are_disjoint, named_ranks, read_head, torch_ranks


class Group(NamedTuple):
    name: str
    sources: list[Source]
    job_id: str | None = None
    """The scheduler's number, which also claims the other files that bear it."""


_PART_WORD = r"(?:rank|worker|node|host|gpu|pid|proc|process|task|replica|pod|master|cn|nid|dgx|compute|attempt|step)"
_SLURM_FILE = lazy_regex(r"slurm[-_.](\d{1,10})(?:[-_.].*)?\.(?:out|err|log)")
_PBS_FILE = lazy_regex(r".+\.[oe](\d{3,10})")
_LONG_NUMBER = lazy_regex(r"(?<![0-9A-Za-z])[1-9]\d{3,9}(?![0-9A-Za-z])")
_AFTER_PART_WORD = lazy_regex(rf"(?<![a-z]){_PART_WORD}[-_.]$", re.IGNORECASE)
_FIRST_NUMBER = lazy_regex(r"\D[01]\.\w+$")
_RANKS_FILE = lazy_regex(r"(?:^|/)rank[-_.]?\d{1,7}\.(?:log|out|err)$")
_RAY_FILE = lazy_regex(r"[0-9a-f]{32}")

_DATE = lazy_regex(
    r"(?<!\d)(20\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)"
    r"(?:[-_T /.]{0,2}([0-2]\d)[-_:.h]?([0-5]\d)(?:[-_:.m]?([0-5]\d))?)?(?!\d)"
)
_DAY_FOLDER = lazy_regex(r"(?:^|/)\d{4}-\d\d-\d\d/$")
_NUMBERED_RUN = lazy_regex(
    r"(?:(?:.*[-_.])?(?:run|job|exp|experiment|version|trial|slurm)[-_.]?(\d{1,10})(?:[-_.].*)?|([1-9]\d{4,9}))",
    re.IGNORECASE,
)
_PART_NAME = lazy_regex(rf"(?<![a-z]){names.NOT_OF_A_MATRIX}{_PART_WORD}(?:[-_.]?\d+|[-_.][a-z]\b)", re.IGNORECASE)
_RANK_IN_NAME = lazy_regex(rf"(?<!local_){names.NOT_OF_A_MATRIX}rank[-_]?(\d{{1,7}})")
_TORCHRUN_FILE = lazy_regex(r"((?:.*/)?([^/]+)_[a-z0-9_]{8})/attempt_(\d+)/\d+/[^/]+")

# Nodes and ranks that each name a folder after their own clock start within this many seconds of each other.
_SAME_START = 120
_DAY = 86_400
_HEADS_PER_GROUP = 16
_SAMPLED_PATHS = 64


def long_numbers(name: str) -> list[str]:
    """The numbers in a path that may be job ids. Short ones are as likely ranks."""
    numbers = re.finditer(r"(?<!\d)\d{3,10}(?!\d)", name)
    return [match[0] for match in numbers if not _AFTER_PART_WORD.search(name, 0, match.start())]


def may_name_several_jobs(paths: Sequence[str]) -> bool:
    """A quick guess from a sample: whether they differ in a run's folder, a time or what may be a job id."""
    sample = paths[:: len(paths) // _SAMPLED_PATHS + 1]
    shared = len(_shared_folder(list(sample)))
    parted = (path[shared:].rpartition("/") for path in sample)
    return len({(_run_folder(folder), _time_in(base), *long_numbers(base)[:1]) for folder, _, base in parted}) > 1


def github_jobs(logs: list[Source]) -> list[Group]:
    """The last job is the default, so here those that failed come last."""
    groups = [Group(job.rpartition("/")[2], sources) for job, sources in github.logs_by_job(logs).items()]
    return sorted(groups, key=lambda group: github.priority(group.sources)) if len(groups) > 1 else groups


def scheduler_jobs(logs: list[Source]) -> list[Group]:
    """Output files that bear a job id. The tasks of an array stay together, since they may be ranks."""
    jobs: defaultdict[int, list[Source]] = defaultdict(list)
    certain = set()
    logs = [source for source in logs if not _RANKS_FILE.search(source.stream)]
    # Where 16,384 ranks write train_N.out, the files numbered 0 or 1 show that the large numbers are ranks too.
    counted_from_zero = {names.shape(source.stream) for source in logs if _FIRST_NUMBER.search(source.stream)}
    for source in logs:
        base = names.unpacked_name(source.stream.rpartition("/")[2])
        if match := _SLURM_FILE.fullmatch(base) or _PBS_FILE.fullmatch(base):
            jobs[int(match[1])].append(source)
            certain.add(int(match[1]))
        elif (job_id := _job_id(base, source, counted_from_zero)) is not None:
            jobs[job_id].append(source)
    if 0 in jobs:
        return []
    groups = [Group(_stem(jobs[job_id][0]), jobs[job_id], str(job_id)) for job_id in sorted(jobs)]
    return groups if len(certain) > 1 else _unless_one_job(groups)


def _job_id(base: str, source: Source, counted_from_zero: set[str]) -> int | None:
    if not base.endswith((".out", ".err", ".log")) or _RAY_FILE.search(base):
        return None
    undated = _DATE.sub("", base)
    found = [
        match for match in _LONG_NUMBER.finditer(undated) if not _AFTER_PART_WORD.search(undated, 0, match.start())
    ]
    if not found:
        return None
    match = max(reversed(found), key=lambda match: len(match[0]))
    ends_the_stem = match.end() == len(undated) - len(".out")
    if ends_the_stem and names.shape(source.stream) in counted_from_zero:
        return None
    # The number in a .log is as often a process id, so the log must call it a job's.
    if base.endswith(".log") and not re.search(rb"(?i)job\D{0,12}%b\b" % match[0].encode(), read_head(source)):
        return None
    return int(match[0])


def run_folders(logs: list[Source]) -> list[Group]:
    """Folders that are dated or numbered as runs, and else logs that are named after the second they began."""
    dated: defaultdict[tuple[float, str], list[Source]] = defaultdict(list)
    numbered: defaultdict[str, list[Source]] = defaultdict(list)
    titles: dict[str, str] = {}
    shared = _shared_folder([source.stream for source in logs])
    if _DAY_FOLDER.search(shared):  # Hydra's folders of one day are named by the time alone.
        shared = shared[: -len("2025-01-31/")]
    for source in logs:
        path = source.stream[len(shared) :]
        folder, _, base = path.rpartition("/")
        if run := _run_folder(folder):
            title, began = run
        elif "20" in base and (moment := _time_in(base)) and moment[1] and names.is_log_name(base):
            title, began = path.rpartition(".")[0] or path, moment
        else:
            continue
        titles[source.name] = title
        if began is None:
            numbered[_PART_NAME.sub("", title)].append(source)
        else:
            dated[began[0], "" if began[1] else _PART_NAME.sub("", title)].append(source)

    runs: list[list[Source]] = []
    latest = 0.0
    for (start, label), sources in sorted(dated.items(), key=lambda item: item[0]):
        if runs and not label and start - latest <= _SAME_START:
            runs[-1] += sources
        else:
            runs.append(sources)
        latest = start
    runs += [numbered[title] for title in sorted(numbered, key=names.natural_key)]
    if (dated and numbered) or len({names.shape(title) for title in numbered}) > 1:
        runs.sort(key=_last_write)
    return _unless_one_job([Group(titles[run[0].name], run) for run in runs if any(source.size for source in run)])


@lru_cache(maxsize=1024)
def _run_folder(folder: str) -> tuple[str, tuple[float, bool] | None] | None:
    """The path down to the outermost folder that is named like a run, and the time in that name."""
    parts = folder.split("/")
    for index, part in enumerate(parts):
        if parts[index + 1 : index + 2] and parts[index + 1].startswith("attempt_") and part[-9:-8] == "_":
            return None  # torchrun's own folder: each node has one.
        if moment := _time_in(part):
            # Hydra writes date/time.
            finer = None if moment[1] else _time_in("/".join(parts[index : index + 2]))
            if finer and finer[1]:
                return "/".join(parts[: index + 2]), finer
            if not any(_NUMBERED_RUN.fullmatch(inner) for inner in parts[index + 1 :]):
                return "/".join(parts[: index + 1]), moment
        if _NUMBERED_RUN.fullmatch(part) and not (part.isdigit() and index and parts[index - 1].startswith("attempt_")):
            return "/".join(parts[: index + 1]), None
    return None


def _time_in(text: str) -> tuple[float, bool] | None:
    """The time in a name, and whether it is finer than a day."""
    match = _DATE.search(text)
    if not match:
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp(), match[4] is not None
    except ValueError:
        return None


def torchrun_launches(logs: list[Source]) -> list[Group]:
    """Each node of each launch makes `{run id}_{random}/attempt_N`. The nodes of one launch share the run id."""
    folders: defaultdict[tuple[str, str], list[Source]] = defaultdict(list)
    first_attempts: defaultdict[str, list[Source]] = defaultdict(list)
    for source in logs:
        if "/attempt_" in source.name and (match := _TORCHRUN_FILE.fullmatch(source.name)):
            folders[match[2], match[1]].append(source)
            if match[3] == "0" and source.kind == "text":
                first_attempts[match[1]].append(source)
    if len(folders) < 2:
        return []
    launches: list[Group] = []
    current: dict[str, tuple[Group, set[int]]] = {}
    for (run_id, folder), sources in sorted(folders.items(), key=lambda item: _last_write(item[1])):
        # A restart reassigns the ranks, so only first attempts can be compared.
        ranks = {
            rank for source in first_attempts[folder][:_HEADS_PER_GROUP] for rank in torch_ranks(read_head(source))
        }
        launch, taken = current.get(run_id, (None, set()))
        if launch is None or ranks & taken or _last_write(sources) - _last_write(launch.sources[-8:]) > _DAY:
            launch, taken = Group(folder.rpartition("/")[2], []), set()
            launches.append(launch)
        launch.sources.extend(sources)
        current[run_id] = (launch, taken | ranks)
    if all(group.name[:-9].isdigit() for group in launches):
        launches.sort(key=lambda group: names.natural_key(group.name[:-9]))
    return _unless_one_job(launches)


def _unless_one_job(groups: list[Group]) -> list[Group]:
    """Groups whose ranks do not overlap are parts of one job, so none is returned."""

    def ranks(group: Group) -> set[int]:
        texts = [source for source in group.sources if source.kind == "text"][:_HEADS_PER_GROUP]
        in_names = {int(rank) for source in group.sources for rank in _RANK_IN_NAME.findall(source.name)}
        return in_names or {rank for source in texts for rank in named_ranks(read_head(source))}

    return [] if len(groups) < 2 or are_disjoint(map(ranks, groups)) else groups


def _shared_folder(paths: list[str]) -> str:
    shared = commonprefix(paths)  # noqa: RUF071 (it is cut back to a folder below)
    return shared[: shared.rfind("/") + 1]


def _stem(source: Source) -> str:
    base = names.unpacked_name(source.stream.rpartition("/")[2])
    return re.sub(r"\.(?:out|err|log)$", "", base)


def _last_write(sources: list[Source]) -> float:
    return max(source.modified for source in sources)
