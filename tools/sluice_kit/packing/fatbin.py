"""Removes the code for other generations of GPU from a library's fatbins.

A fatbin is a header and a run of entries, each with a header of its own and the code for one architecture.
"""

import struct
from collections.abc import Iterator

from sluice_kit.packing import elf

MAGIC = 0xBA55ED50
HEADER = struct.Struct("<IHHQ")  # magic, version, the header's size, the entries' size
ENTRY = struct.Struct("<H2xIQ12xI")  # kind, the header's size, the code's size, architecture
CUBIN = 2
ALIGNMENT = 8


def entries(body: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(body):
        _, header_size, code_size, _ = ENTRY.unpack_from(body, position)
        yield body[position : position + header_size + code_size]
        position += header_size + code_size


def is_cubin_for(entry: bytes, architecture: int) -> bool:
    kind, _, _, found = ENTRY.unpack_from(entry)
    return (kind, found) == (CUBIN, architecture)


def prune(fatbins: bytearray, architecture: int) -> int:
    """Returns how many fatbins have a cubin for `architecture`. The others stay as they are.

    Each keeps its address, at which the library registers it, and lists only the entries that it keeps.
    """
    pruned = position = 0
    while position + HEADER.size <= len(fatbins):
        magic, version, header_size, size = HEADER.unpack_from(fatbins, position)
        if magic != MAGIC:
            position += ALIGNMENT
            continue
        body = slice(position + header_size, position + header_size + size)
        kept = b"".join(entry for entry in entries(bytes(fatbins[body])) if is_cubin_for(entry, architecture))
        if kept:
            HEADER.pack_into(fatbins, position, magic, version, header_size, len(kept))
            fatbins[body] = kept.ljust(size, b"\0")
            pruned += 1
        position = body.stop
    return pruned


def prune_library(image: bytearray, architecture: int) -> None:
    place = elf.section(image, ".nv_fatbin")
    fatbins = image[place.start : place.stop]
    if prune(fatbins, architecture) == 0:
        raise ValueError(f"the library has no code for sm_{architecture}")
    image[place.start : place.stop] = fatbins
