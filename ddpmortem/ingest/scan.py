"""Reads a whole source once, into a digest. It is pure, so that it runs inline, in a pool or on a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread

from msgspec.structs import replace

from ddpmortem.facts.curves import MetricsDigest
from ddpmortem.facts.digests import DumpDigest, TextDigest
from ddpmortem.facts.memory import MemoryDigest
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Source, Span
from ddpmortem.facts.traces import TraceDigest
from ddpmortem.ingest.documents import small_text, unwrapped
from ddpmortem.ingest.dumps.flight_recorder import scan_dump
from ddpmortem.ingest.lines.chunks import CHUNK_BYTES, Readable
from ddpmortem.ingest.scanner.line_matcher import LineMatcher
from ddpmortem.ingest.scanner.text import scan_alone, scan_text
from ddpmortem.inputs.limits import DEFAULT_LIMITS, Limits
from ddpmortem.inputs.opener import open_source
from ddpmortem.inputs.problems import weightiest

Digest = TextDigest | DumpDigest | TraceDigest | MetricsDigest | MemoryDigest
WHOLE = Span()
_KEPT_MEMORY = 8 << 20
_compiled: list[tuple[ScanSpec, LineMatcher]] = []


def scan(
    source: Source, span: Span, spec: ScanSpec, limits: Limits = DEFAULT_LIMITS, chunk_bytes: int = CHUNK_BYTES
) -> Digest:
    try:
        if source.kind in ("dump", "trace", "memory"):
            return _scan_structured(source, limits)
        if source.kind == "metrics":
            from ddpmortem.ingest.metrics.files import scan_metrics

            return scan_metrics(source, limits)
        if source.kind == "record":
            from ddpmortem.ingest.journals.journal import scan_record

            return scan_record(source, _matcher(spec), limits)
        return _scan_text(source, span, _matcher(spec), limits, chunk_bytes)
    except OSError as error:
        return TextDigest(problem=f"skipped: {error.strerror or error}")


def scan_small(data: bytes, spec: ScanSpec, limits: Limits) -> TextDigest:
    """What `scan` gives for a plain, paste-sized log that holds these bytes."""
    text = unwrapped(data)
    digest = scan_text(text, WHOLE, _matcher(spec), limits, CHUNK_BYTES)
    digest.rewrapped = text.rewrapped
    return digest


def scan_again(stream: Readable, span: Span, spec: ScanSpec) -> TextDigest:
    """A part of a text log, as if nothing stood before or behind it."""
    return scan_alone(stream, span, _matcher(spec), DEFAULT_LIMITS)


@contextmanager
def compiling_meanwhile(spec: ScanSpec) -> Iterator[None]:
    """Hyperscan compiles without the interpreter's lock, and for a small job takes longer than the scan."""
    compiler = Thread(target=_matcher, args=(spec,))
    with ExitStack() as cleanup:
        with suppress(RuntimeError):  # a login node may refuse a thread, and then the scan compiles
            compiler.start()
            cleanup.callback(compiler.join)
        yield


def _scan_structured(source: Source, limits: Limits) -> Digest:
    digest: Digest
    with open_source(source, limits) as stream:
        if source.kind == "dump":
            digest = scan_dump(source.name, stream)
        elif source.kind == "memory":
            from ddpmortem.ingest.memory.snapshot import scan_snapshot

            digest = scan_snapshot(source, stream)
        else:
            from ddpmortem.ingest.profiler.trace import scan_trace

            digest = scan_trace(source, stream)
        return replace(digest, problem=weightiest(digest.problem, stream.problem))


def _scan_text(source: Source, span: Span, matcher: LineMatcher, limits: Limits, chunk_bytes: int) -> TextDigest:
    small = small_text(source, limits)
    with small or open_source(source, limits) as stream:
        digest = scan_text(stream, span, matcher, limits, chunk_bytes)
        digest.problem = weightiest(digest.problem, stream.problem)
    digest.rewrapped = small is not None and small.rewrapped
    return digest


def _matcher(spec: ScanSpec) -> LineMatcher:
    """A Hyperscan database does not pickle, so each process compiles its own and keeps it."""
    known, matcher = _compiled[0] if _compiled else (None, None)
    if matcher is None or (known is not spec and known != spec):
        # Once it has freed so large a block, glibc keeps each chunk's memory for the next, which saves page faults.
        bytes(_KEPT_MEMORY)
        matcher = LineMatcher(spec)
    _compiled[:] = [(spec, matcher)]
    return matcher
