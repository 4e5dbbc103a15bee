"""NCCL's and RCCL's COLL lines, one for each call.

`opCount` is no sequence number, so a call's position is the count of those before it on its communicator.
"""

import re
import zlib
from functools import lru_cache

from ddpmortem.facts.digests import Call, CallLog
from ddpmortem.facts.events import LineSource
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.operations import SAME_SIZES, operation
from ddpmortem.ingest.lines.prefixes import clean, records, split_logger

Process = tuple[int, str]
"""A pid and a communicator's address in it."""
ANCHOR = ": opCount "
_LINE = lazy_regex(
    rb":(\d{1,9}):\d+ \[\d+\] NCCL INFO (\w+): opCount [^ ]+ sendbuff [^ ]+ recvbuff [^ ]+ (?:acc [^ ]+ )?count "
    rb"(\d+ datatype \d+ op \d+ root \d+) comm (\w+) "
)
_PREFIX_BYTES = 550
_MOST_KNOWN = 1 << 15
_SIZE = lazy_regex(rb" comm \w+ (?:\[nranks=(\d{1,9})\])?")
_DTYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")


@lru_cache(maxsize=_MOST_KNOWN)
def parse_ends(ends: bytes, joint: int) -> tuple[Process, int | None] | None:
    """The process and the call's code, of a line that lacks its middle: from the anchor up to `count`."""
    found = _LINE.search(b"%b: opCount 0 sendbuff 0 recvbuff 0 %b" % (ends[:joint].lstrip(b"\0"), ends[joint:]))
    return (_process(found), _code(found[2], found[3])) if found else None


def _process(line: re.Match[bytes]) -> Process:
    return int(line[1]), line[4].decode("latin-1")


def open_call_log(chunk: bytes, offset: int, pid: int, anchor: int) -> CallLog:
    """From the first line of a process on a communicator."""
    reach = max(0, anchor - _PREFIX_BYTES)
    start = max(chunk.rfind(b"\n", reach, anchor), chunk.rfind(b"\r", reach, anchor), reach - 1) + 1
    writer, stated = _writer_before(chunk[start:anchor].rpartition(b" ")[0]), _SIZE.search(chunk, anchor)
    size = int(stated[1]) if stated and stated[1] else None
    return CallLog(writer if writer.pid else LineSource(pid=pid), offset + start, size)


@lru_cache(maxsize=_MOST_KNOWN)
def _writer_before(prefix: bytes) -> LineSource:
    writer, _, body = records(clean(prefix))[-1]
    return split_logger(body, writer)[0]


@lru_cache(maxsize=1 << 14)
def _code(name: bytes, arguments: bytes) -> int | None:
    call = _call(name, arguments)
    return None if call is None else zlib.crc32(f"{call.op} {call.sizes} {call.dtype}".encode())


def _call(name: bytes, arguments: bytes) -> Call | None:
    op = operation(name.decode().removeprefix("mscclpp_nccl").removeprefix("mscclFunc"))  # RCCL's other engines
    if op in ("send", "recv"):
        return None
    count, _, dtype, _, _, _, root = arguments.decode().split()
    sizes = f"[{count}]" if op in SAME_SIZES else ""
    if op in ("broadcast", "reduce"):
        op = f"{op} with root {root}"
    return Call(None, None, op, sizes, _DTYPES[int(dtype)] if len(dtype) == 1 else f"datatype {dtype}")


def call_in(line: bytes) -> tuple[int, str, Call] | None:
    """The pid, communicator and collective of a COLL line. Sends and receives are not counted."""
    found = _LINE.search(line)
    call = _call(found[2], found[3]) if found else None
    return (*_process(found), call) if found and call else None
