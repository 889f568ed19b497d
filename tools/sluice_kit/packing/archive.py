"""Packs a folder as .tar.xz, in pieces that are compressed in parallel and cached.

Readers take xz streams that follow each other for one.
"""

import hashlib
import io
import lzma
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6}]
LARGE_FILE = 4 << 20
LARGEST_PIECE = 32 << 20


def without_history(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """So that the same files give the same bytes. A deep copy would hold the whole archive so far."""
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def tar_in_pieces(folder: Path) -> list[bytes]:
    """A large file shares no piece, so that a change to another file leaves its pieces in the cache."""
    stream = io.BytesIO()
    edges = {0}
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for path in [folder, *sorted(folder.rglob("*"))]:
            start = stream.tell()
            tar.add(path, path.relative_to(folder.parent), recursive=False, filter=without_history)
            if stream.tell() - start >= LARGE_FILE:
                edges |= {*range(start, stream.tell(), LARGEST_PIECE), stream.tell()}
    whole = stream.getvalue()
    return [whole[start:end] for start, end in pairwise(sorted(edges | {len(whole)}))]


def pack(folder: Path, cache: Path) -> bytes:
    def compress(piece: bytes) -> Path:
        file = cache / hashlib.sha256(repr(FILTERS).encode() + piece).hexdigest()
        if not file.exists():
            partial = file.with_suffix(".partial")
            partial.write_bytes(lzma.compress(piece, filters=FILTERS))
            partial.rename(file)
        return file

    cache.mkdir(parents=True, exist_ok=True)
    pieces = tar_in_pieces(folder)
    distinct = sorted(set(pieces), key=len, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        files = dict(zip(distinct, pool.map(compress, distinct), strict=True))
    for stale in set(cache.iterdir()) - set(files.values()):
        stale.unlink()
    return b"".join(files[piece].read_bytes() for piece in pieces)
