"""The `sluice` command."""

import os
import signal
import sys

from sluice.commands import PROGRAM


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, ["sluice", *sys.argv[1:]])


if __name__ == "__main__":
    main()
