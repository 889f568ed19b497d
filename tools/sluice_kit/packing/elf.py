"""Finds a section in a 64-bit little-endian ELF file."""

import struct


def section(image: bytes | bytearray, name: str) -> range:
    """The section's offsets in the file."""
    (table,) = struct.unpack_from("<Q", image, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", image, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", image, table + i * entry_size) for i in range(count)]
    names = headers[names_index][1]
    for name_offset, offset, size in headers:
        if image.startswith(name.encode() + b"\0", names + name_offset):
            return range(offset, offset + size)
    raise ValueError(f"the file has no section {name}")
