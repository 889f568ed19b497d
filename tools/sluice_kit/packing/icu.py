"""Empties ICU's data library.

hwloc and libarchive link libxml2, which links ICU for rare character sets. Sluice reads no text in those.
"""

import struct

from sluice_kit.packing import elf

MAGIC = b"\xda\x27"  # follows the size of the data's header


def empty_data(image: bytearray) -> None:
    """Leaves a valid header and a table of no entries, as in ICU's own stub."""
    data = elf.section(image, ".rodata")
    header_size, magic = struct.unpack_from("<H2s", image, data.start)
    if magic != MAGIC:
        raise ValueError("ICU's data does not begin the library's .rodata")
    image[data.start + header_size : data.stop] = bytes(len(data) - header_size)
