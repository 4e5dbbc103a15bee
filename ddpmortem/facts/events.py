"""What a text log says, line by line. Numbers are as printed: `correlate` makes them global ranks."""

from typing import Literal

from msgspec import Struct

from ddpmortem.facts.claims import Frame
from ddpmortem.facts.launchers import LAUNCHERS, Launcher, LauncherName
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.signatures import Hit

_NUMBERED = lazy_regex(r"\S*\d\S*")


class LineSource(Struct, frozen=True, gc=False, cache_hash=True):
    """Every clue in a line to the process that wrote it. The numbers count different things."""

    node: str | None = None
    """A pod, container or host named by a collector's prefix."""
    task: int | None = None
    """srun's or mpirun's label: a rank if the task is Python, a node if it is a launcher."""
    local: int | None = None
    rank: int | None = None
    """The innermost `[rankN]:`."""
    host: str | None = None
    pid: int | None = None
    tag: int | None = None
    """A rank that the message itself claims, which may be local or count within a group."""

    @property
    def stream(self) -> tuple[object, ...]:
        """What launchers and collectors put before every line of the process."""
        return self.node, self.task, self.local, self.pid


NOBODY = LineSource()
LARGEST_NODE = 16
"""A number from here on is no local rank."""


class Fact(Struct, frozen=True, gc=False):
    @property
    def key(self) -> object:
        """Facts of one writer with equal keys are repeats: only the first and the last are kept."""
        return self


class Matched(Fact, frozen=True):
    """Signatures in a line outside any traceback, the most specific first."""

    hits: tuple[Hit, ...]
    says_it_continues: bool = False
    """The line says that the program carries on: a warning, a retry, a fallback."""
    is_last_words: bool = False
    """A scheduler wrote it, or a process as it aborted."""
    is_from_kernel: bool = False

    @property
    def key(self) -> object:
        values = self.hits[0].values
        return self.hits[0].signature, self.says_it_continues, *map(values.get, ("peer", "host", "pci", "pid", "xid"))


class Link(Struct, frozen=True):
    """One exception of a chain. `type` is empty where the traceback is cut short."""

    type: str
    message: str
    frames: tuple[Frame, ...]
    offset: int
    hits: tuple[Hit, ...] = ()
    hit_offset: int = 0
    hit_text: str = ""
    wraps: bool = False
    """It only carries the next link across a process or thread boundary."""
    during_handling: bool = False


Origin = Literal["main", "thread", "ignored", "retried", "notebook", "copy"]
"""How a traceback came to be printed. A `copy` is the record by a launcher or Hydra of a fatal error. An `ignored`
one cannot end a process: it comes from a finalizer, an exit handler, `logging` itself or torch.compile's log."""


class Raised(Fact, frozen=True):
    """A Python exception with its chain, in the order printed."""

    links: tuple[Link, ...]
    lines: tuple[str, ...]
    whole: bool
    """The traceback's header is there, so its first frame is the outermost one."""
    origin: Origin = "main"
    is_hooked: bool = False
    """It has the prefix of torch's exception hook."""
    mentions_nan: bool = False
    """Its message or its last line of source does."""
    is_torn: bool = False
    """Another writer cut into its exception's line, or wrote its own traceback between these lines."""

    @property
    def key(self) -> object:
        return self.origin, *((link.type, link.frames, *(hit.signature for hit in link.hits)) for link in self.links)


class Stack(Fact, frozen=True):
    """Where a thread stood, outermost frame first."""

    frames: tuple[Frame, ...]
    reason: Literal["sample", "timeout", "crash", "collective"]

    @property
    def key(self) -> object:
        return "stack", self.reason


class Timeout(Fact, frozen=True):
    """The NCCL watchdog gave up on a piece of work."""

    group_rank: int | None
    seq: int | None
    op: str | None
    numel_in: int | None
    numel_out: int | None
    timeout_ms: int | None
    ran_ms: int | None
    group: str | None = None
    telling: Literal["first", "thread_end", "abort"] = "first"
    """The watchdog says it again as its thread ends, and C++ as the process aborts."""

    @property
    def key(self) -> object:
        """A rank states it first without the group, and then with it."""
        return "timeout", self.group_rank, self.seq, self.op, self.numel_in, self.ran_ms


class Counters(Fact, frozen=True):
    """How far a rank had come in one group, as its watchdog saw it."""

    group: str
    description: str
    group_rank: int
    enqueued: int
    completed: int
    failed_seq: int | None
    """The work that failed, or None in a dump-signal line."""


class Fingerprint(Struct, frozen=True, gc=False):
    group_rank: int
    seq: int | None
    op: str
    shape: str
    dtype: str


class Mismatch(Fact, frozen=True):
    """TORCH_DISTRIBUTED_DEBUG=DETAIL compared this rank's collective with the first that differs."""

    own: Fingerprint
    other: Fingerprint | None


class Running(Fact, frozen=True):
    call: Fingerprint

    @property
    def key(self) -> object:
        return "running"


class Laggards(Fact, frozen=True):
    """Ranks of a group that PyTorch itself names as absent."""

    group_ranks: tuple[int, ...]
    reporter: Literal["monitored_barrier", "the desync report"]
    seq: int | None = None


class DesyncReport(Fact, frozen=True):
    """The first line of a desync report: who writes it, and where that rank timed out."""

    group_rank: int
    seq: int


class RasStart(Fact, frozen=True):
    """The start of `ncclras` output in either form, or a communicator's heading in the text."""

    what: Literal["text", "json", "communicator"]


class DdpTiming(Fact, frozen=True):
    phase: Literal["iteration", "forward", "backward", "comm"]
    value: int
    """Mean nanoseconds, or the iteration that the following lines describe."""
    rank: int | None = None
    world: int | None = None
    model: str = ""


class CommInit(Fact, frozen=True):
    comm: str
    group_rank: int
    size: int
    device: int
    bus: str
    identity: str | None
    """Equal on all members: the commId, or a split's count and colour."""
    parent: str | None
    ip: str | None = None
    """From the process's `Address` before it, which is then no event of its own."""

    @property
    def key(self) -> object:
        return self.comm, self.group_rank, self.size, self.device, self.identity, self.parent


class Address(Fact, frozen=True):
    ip: str

    @property
    def key(self) -> object:
        return Address


class NcclWarning(Fact, frozen=True):
    message: str
    states_failure: bool

    @property
    def key(self) -> object:
        return "WARN", _NUMBERED.sub("", self.message)[:60]


class NcclLastError(Fact, frozen=True):
    """PyTorch passes on NCCL's last WARN. The message is empty where it stands on the next line."""

    message: str

    @property
    def key(self) -> object:
        return NcclLastError


class NcclUnwound(Fact, frozen=True):
    """An error reached the top of one of NCCL's threads."""


class Setting(Fact, frozen=True):
    """A version, a backend or an environment variable."""

    name: str
    value: str


class Announced(Fact, frozen=True):
    """A process says who it is, or how large the job is."""

    rank: int | None = None
    local: int | None = None
    world: int | None = None
    host: str | None = None
    pid: int | None = None
    hinted_world: int | None = None
    """The size that a command asks for, or that loose words give. Whatever else is known outranks it."""
    joins: bool = False
    """Every rank prints this line once, just before it waits for the others."""


class Exit(Fact, frozen=True):
    """A launcher saw a process end badly. A signal is its negative number."""

    launcher: LauncherName
    code: int
    rank: int | None = None
    local: int | None = None
    tasks: tuple[int, ...] = ()
    host: str | None = None
    pid: int | None = None
    summary: bool = False
    blamed: bool = False
    """torchrun lists it as the root cause."""

    @property
    def by(self) -> Launcher:
        return LAUNCHERS[self.launcher]


class Stopping(Fact, frozen=True):
    """The launcher signals one of its own processes."""

    pid: int
    may_restart: bool = False
    """This launcher also stops its processes in order to start new ones."""


class Mark(Fact, frozen=True):
    """A turn in the life of the job."""

    what: Literal["start", "restart", "launcher_failed", "signalled", "finished", "left", "folded", "replayed"]
    signal: int | None = None
    launcher: LauncherName | None = None
    """Whose banner a start is."""


class BadLoss(Fact, frozen=True):
    name: str
    value: str
    step: int | None
    epoch: int | None = None
    tags: tuple[int | None, ...] = ()
    """Where several prints share the line, the rank that each of the bad ones claims."""

    @property
    def key(self) -> object:
        return "bad", self.name, self.tags


class Saved(Fact, frozen=True):
    step: int | None
    path: str | None
    is_written: bool = True
    """False where the line only announces the save."""

    @property
    def key(self) -> object:
        return "saved", self.step is None, self.path is None


class Line(Struct, gc=False):
    offset: int
    writer: LineSource
    head: str
    """Prefixes and the logger's own start, which may hold a time."""
    text: str


class Event(Line, gc=False):
    fact: Fact
    count: int = 1
    """How many repeats it stands for."""


Note = tuple[int, str, Fact]
"""The offset, text and fact of a start-up line that every rank prints alike, so that its writer is of no account."""


class Progress(Struct, frozen=True, gc=False):
    step: int | None
    loss: float | None = None
    epoch: int | None = None
    total: int | None = None


class Remark(Struct, frozen=True, kw_only=True):
    """What an ordinary line says of the script's course."""

    ends_run: bool
    winds_up: bool
    """It is what a script prints as it closes: a result, a total time, a full bar."""
    ends_epoch: bool
    ends_work: bool
    """It reports some piece of work as done."""
    counts_parts: bool
    """It holds a count such as 3/40 that has not reached its end."""
    skips_work: bool
    batches: int | None
    """In an epoch."""
    has_words: bool
    is_scripts_own: bool
    """It is no part of a traceback, a journal or PyTorch's own logging."""
    has_hooks_prefix: bool
    """It starts as the lines of torch's exception hook do, whatever a logger adds behind that."""
