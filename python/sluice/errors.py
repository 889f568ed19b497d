"""Each kind of exception says whose fault it was."""


class Error(Exception):
    """Any failure. Its message names the file, stage or tensor."""


class InvalidArgument(Error, ValueError):
    """The caller's fault: a request, a file or an option is wrong."""


class TooLarge(Error, MemoryError):
    """The request needs more memory than there is."""


class Unavailable(Error, ConnectionError):
    """A host or a process is down or full. The same request may succeed later."""


class DeadlineExceeded(Error, TimeoutError):
    """The request's timeout passed before its answer."""


class Cancelled(Error):
    """The request was given up before its answer."""


class StageFailed(Error, RuntimeError):
    """A stage failed through no fault of the request's."""


def error_for(code: int, message: bytes) -> Error:
    """From the C++ library's ErrorCode."""
    kinds = (InvalidArgument, TooLarge, Unavailable, DeadlineExceeded, Cancelled, StageFailed)
    return kinds[code](message.decode(errors="replace"))
