"""One replica of a Python stage. Sluice embeds this file, and runs it in the user's interpreter.

Messages on the socket are 64-bit words, and all that is larger lies in the shared memory.

    task:    the size of a JSON object at offset 0
    call:    the end of the inputs, and then for each input: offset, size, rank, dimensions
    reply:   whether it failed, the floor, and then the outputs in the same form, or offset and size of JSON

Later calls leave the memory below the floor alone.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import json
import mmap
import os
import re
import signal
import struct
import sys
import tokenize  # noqa: F401 (tracebacks need it, and a stage's own file may have its name)
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

SOCKET, MEMORY, LIFELINE = 3, 4, 5
LONGEST_MESSAGE = 131072
ALIGNMENT = 64
LENGTH = struct.Struct("<I")  # before each string
DTYPES = {
    "BOOL": "bool",
    **{f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BYTES": "object",
}
WATCHED_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
LISTERS = {"glob", "os", "pathlib"}
NOT_SOURCES = {"__pycache__", "site-packages"}
SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var")

np: Any = None  # imported once the process is on its cores, since it counts them


class ContractError(Exception):
    """The class breaks a rule of Sluice's. The message says all, so it gets no traceback."""


def settle(task: dict[str, Any]) -> None:
    """Ties this process's life to Sluice's, and moves it to its cores and its folder."""
    os.setsid()  # a terminal's Ctrl-C is for Sluice, which may still have requests for this process
    fcntl.fcntl(LIFELINE, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(LIFELINE, 1)
        sys.exit()  # it had closed already
    for descriptor in (SOCKET, MEMORY, LIFELINE):
        os.set_inheritable(descriptor, False)
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stops:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)

    def restore_signals() -> None:
        for number in stops:
            signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=restore_signals)
    os.sched_setaffinity(0, task["cpus"])
    for variable in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(variable, str(task["threads"]))
    os.chdir(task["folder"])
    sys.path.insert(0, str(Path(task["file"]).parent))
    sys.dont_write_bytecode = True
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)


def load_module(file: Path) -> ModuleType:
    name = f"stage_{file.stem}" if file.stem in sys.modules else file.stem
    spec: Any = importlib.util.spec_from_file_location(name, file)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def declared(stage: object, kind: str) -> list[dict[str, Any]]:
    tensors = getattr(stage, kind, None)
    if not isinstance(tensors, dict) or (kind == "outputs" and not tensors):
        raise ContractError(f'the class needs `{kind}`, such as {kind} = {{"x": ("FP32", [-1, 3])}}')
    described = []
    for name, spec in tensors.items():
        where = f"{kind}[{name!r}]"
        if not (isinstance(spec, tuple | list) and len(spec) == 2 and isinstance(spec[1], tuple | list)):
            raise ContractError(f'{where} must be a datatype and a shape, such as ("FP32", [-1, 3])')
        datatype, shape = spec[0], [-1 if size is None else size for size in spec[1]]
        if not isinstance(datatype, str) or datatype not in DTYPES:
            raise ContractError(f"{where} has the datatype {datatype!r}; use one of {', '.join(DTYPES)}")
        if len(shape) > 32 or not all(isinstance(size, int | np.integer) and size >= -1 for size in shape):
            raise ContractError(f"{where} needs at most 32 whole numbers as its shape, with -1 for any size")
        described.append({"name": str(name), "datatype": datatype, "shape": [int(size) for size in shape]})
    return described


def check_parameters(stage: Any, inputs: list[str]) -> None:
    import inspect

    try:
        inspect.signature(stage).bind(**dict.fromkeys(inputs))
    except TypeError as error:
        raise ContractError(f"`__call__` must take the inputs {inputs} by name: {error}") from error
    except ValueError:  # it is not written in Python
        return


class FileFinder:
    """Finds the files that a stage needs: its own modules, what they name in a string, what it opens or lists
    while it is constructed, and what its options name. A hidden file may be secret, so it must be named."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.main, self.folder = Path(task["file"]), Path(task["folder"])
        self.options = task["options"]
        self.opened: list[str] = []
        self.listed: list[str] = []
        self.found: set[Path] = set()
        self.is_watching = True
        sys.addaudithook(self.note)

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_watching or event not in WATCHED_EVENTS or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0] or ".")
        if event == "sqlite3.connect":
            self.opened.append(path.removeprefix("file:").partition("?")[0])
        elif event == "open":
            self.opened += [] if arguments[2] & os.O_ACCMODE == os.O_WRONLY else [path]
        else:
            frames = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next(each for each in frames if str(each.get("__name__")).split(".")[0] not in LISTERS)
            is_search = "importlib" in str(caller.get("__name__")) or path in sys.path
            if not is_search or self.is_own(Path(caller.get("__file__") or "")):
                self.listed.append(path)

    def is_own(self, file: Path) -> bool:
        """A virtual environment may lie in the stage's folder, and the system does if that is the root."""
        foreign = [Path(path) for path in (sys.prefix, sys.base_prefix, *SYSTEM_FOLDERS)]
        return any(
            file.is_relative_to(top)
            and not any(part[0] == "." or part in NOT_SOURCES for part in file.relative_to(top).parts)
            and not any(file.is_relative_to(other) and top in other.parents for other in foreign)
            for top in (self.main.parent, self.folder)
        )

    def add_matches(self, folder: Path, pattern: str) -> None:
        with contextlib.suppress(OSError, ValueError, NotImplementedError):
            for file in folder.glob(pattern):
                if not any(part[0] == "." or part in NOT_SOURCES for part in file.relative_to(folder).parts):
                    self.add(file)

    def add_named(self, name: object, *, with_folders: bool) -> None:
        if isinstance(name, str) and name.strip("./") and not name.startswith("/"):
            for path in (self.folder / name, self.main.parent / name):
                self.add(path)
                if with_folders:
                    self.add_matches(path, "**/*")

    def add(self, file: Path) -> None:
        file = Path(os.path.normpath(file))
        with contextlib.suppress(OSError, ValueError, SyntaxError):  # not every string can be a path
            if file not in self.found and file.is_file():
                self.found.add(file)
                if file.suffix == ".py":
                    self.follow(file)

    def add_import(self, top: Path, dotted_name: str) -> None:
        for part in dotted_name.split("."):
            top /= part
            self.add(top / "__init__.py")
            self.add(top.with_name(f"{top.name}.py"))

    def follow(self, module: Path) -> None:
        import ast

        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_import(self.main.parent, alias.name)
            elif isinstance(node, ast.ImportFrom):
                top = module.parents[node.level - 1] if node.level else self.main.parent
                for alias in node.names:
                    self.add_import(top, f"{node.module or ''}.{alias.name}")
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value[:1] != "/":
                self.add(module.parent / node.value)
                self.add_named(node.value, with_folders=False)
            elif isinstance(node, ast.JoinedStr):  # such as f"{language}.txt"
                pattern = "".join(
                    str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values
                )
                if re.fullmatch(r"[\w*-][\w*/.-]*\.\w+", pattern):
                    for folder in (self.folder, module.parent):
                        self.add_matches(folder, pattern)
            # A folder may be large, so a mere key with its name does not count.
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
                self.add_named(getattr(node.right, "value", None), with_folders=True)
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in dir(dict):
                for argument in node.args:
                    self.add_named(getattr(argument, "value", None), with_folders=True)

    def add_option(self, value: object) -> None:
        self.add_named(value, with_folders=True)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_option(item)

    def files(self) -> list[str]:
        self.is_watching = False
        modules = [
            vars(module).get("__file__") for module in sys.modules.values() if type(module) is ModuleType
        ]
        for name in [*self.opened, *modules]:
            if name and self.is_own(file := Path(os.path.normpath(self.folder / name))):
                self.add(file)
        for name in self.listed:
            if self.is_own(folder := Path(os.path.normpath(self.folder / name))):
                self.add_matches(folder, "*")
        self.add(self.main)
        self.add_option(self.options)
        return sorted(map(str, self.found))


def unpack_strings(memory: mmap.mmap, offset: int, shape: list[int]) -> Any:
    strings = np.empty(shape, object)
    flat = strings.reshape(-1)
    for index in range(flat.size):
        start = offset + LENGTH.size
        offset = start + LENGTH.unpack_from(memory, offset)[0]
        flat[index] = memory[start:offset]
    return strings


def pack_strings(name: str, strings: Any) -> Iterator[bytes]:
    for item in strings.flat:
        encoded = item.encode() if isinstance(item, str) else item
        if not isinstance(encoded, bytes):
            raise ContractError(f"output {name!r} is declared as BYTES, but holds a {type(item).__name__}")
        yield LENGTH.pack(len(encoded))
        yield encoded


def as_declared(name: str, value: Any, dtype: Any) -> Any:
    """A list takes the declared type if its numbers are of that kind. An array must have it."""
    if dtype.hasobject:
        return np.asarray(value, object)
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    kinds = {"b": "b", "i": "iu", "u": "iu", "f": "iuf"}[dtype.kind]
    if isinstance(value, list | tuple | int | float) and (array.dtype.kind in kinds or array.size == 0):
        converted = array.astype(dtype)
        if dtype.kind != "f" and not np.array_equal(converted, array):
            raise ContractError(f"output {name!r} has a number that does not fit {dtype}")
        return converted
    raise ContractError(f"output {name!r} is {array.dtype}, but the class declares {dtype}; use astype")


class Replica:
    def __init__(self) -> None:
        self.memory = mmap.mmap(MEMORY, 0)
        self.floor = 0
        self.stage: Any = None
        self.inputs: dict[str, Any] = {}  # the dtype of each, by name
        self.outputs: dict[str, Any] = {}

    def reach(self, end: int) -> None:
        """Arrays that the stage has kept hold the former mapping."""
        if end > len(self.memory):
            os.ftruncate(MEMORY, max(1 << end.bit_length(), os.fstat(MEMORY).st_size))
            self.memory = mmap.mmap(MEMORY, 0)

    def write(self, offset: int, data: bytes) -> list[int]:
        self.reach(offset + len(data))
        self.memory[offset : offset + len(data)] = data
        return [offset, len(data)]

    def reply(self, failed: bool, words: list[int]) -> None:
        os.write(SOCKET, struct.pack(f"{2 + len(words)}q", failed, self.floor, *words))

    def failure(self, offset: int, error: BaseException, fault: str) -> list[int]:
        message, lines = str(error), []
        if not isinstance(error, ContractError):
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
            cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
            lines = [*traceback.format_exception(cause, limit=-50), "That led to:\n"] if cause else []
            lines += ["Traceback (most recent call last):\n", *traceback.format_list(frames[-50:])]
            message = f"{type(error).__name__}: {message}"
            if isinstance(error, FileNotFoundError) and self.stage is not None:
                message += ". It runs on a copy of its files: if it misses one, list that under `files`"
            if frames and self.stage is None:
                own = [frame for frame in frames if frame.filename.startswith(sys.path[0])] or frames
                message = f"{Path(own[-1].filename).name}:{own[-1].lineno}: {message}"
        failure = {"fault": fault, "message": message[:2000], "traceback": "".join(lines).rstrip()}
        return self.write(offset, json.dumps(failure, ensure_ascii=False).encode(errors="replace"))

    def construct(self, task: dict[str, Any]) -> dict[str, Any]:
        global np
        try:
            import numpy as np
        except ImportError as error:
            raise ContractError(
                f"{sys.executable} cannot import NumPy ({error}); install it, or name another `interpreter`"
            ) from error
        finder = FileFinder(task) if task["finds_files"] else None
        module = load_module(Path(task["file"]))
        if not callable(make := getattr(module, task["class"], None)):
            classes = ", ".join(name for name, value in vars(module).items() if isinstance(value, type))
            raise ContractError(
                f"{Path(task['file']).name} has no class {task['class']}; it has {classes or 'none'}"
            )
        stage = make(**task["options"])
        inputs, outputs = declared(stage, "inputs"), declared(stage, "outputs")
        if not callable(stage):
            raise ContractError("the class needs a method `__call__`, which takes its inputs by name")
        if finder:
            check_parameters(stage, [each["name"] for each in inputs])
        self.inputs, self.outputs = (
            {each["name"]: np.dtype(DTYPES[each["datatype"]]) for each in side} for side in (inputs, outputs)
        )
        self.stage = stage
        return {"inputs": inputs, "outputs": outputs, "files": finder.files() if finder else []}

    def read_inputs(self, words: list[int]) -> dict[str, Any]:
        arrays, place = {}, 1
        for name, dtype in self.inputs.items():
            offset, end = words[place], place + 3 + words[place + 2]
            shape, place = words[place + 3 : end], end
            if dtype.hasobject:
                arrays[name] = unpack_strings(self.memory, offset, shape)
            else:
                array = np.ndarray(shape, dtype, self.memory, offset)
                arrays[name] = array.copy() if self.floor else array
        return arrays

    def write_outputs(self, offset: int, results: Any) -> list[int]:
        if not isinstance(results, dict) or results.keys() != self.outputs.keys():
            found = list(results) if isinstance(results, dict) else f"a {type(results).__name__}"
            raise ContractError(f"it must return a dict with the keys {list(self.outputs)}, not {found}")
        words: list[int] = []
        for name, dtype in self.outputs.items():
            array = as_declared(name, results[name], dtype)
            if dtype.hasobject:
                size = self.write(offset, b"".join(pack_strings(name, array)))[1]
            else:
                size = array.nbytes
                self.reach(offset + size)
                np.ndarray(array.shape, dtype, self.memory, offset)[...] = array
            words += (offset, size, array.ndim, *array.shape)
            offset += size + -size % ALIGNMENT
        return words

    def run(self, words: list[int]) -> tuple[bool, list[int]]:
        returned = False
        try:
            results = self.stage(**self.read_inputs(words))
            returned = True
            return False, self.write_outputs(words[0], results)
        except Exception as error:
            fault = "caller" if isinstance(error, ValueError) and not returned else "stage"
            return True, self.failure(words[0], error, "memory" if isinstance(error, MemoryError) else fault)

    def serve(self) -> None:
        """Inputs are views of the shared memory. If the stage keeps one, the floor protects it, and it gets
        copies from then on."""
        while message := os.read(SOCKET, LONGEST_MESSAGE):
            words = memoryview(message).cast("q").tolist()
            self.reach(words[0])
            memory = self.memory
            holders = sys.getrefcount(memory)
            failed, reply = self.run(words)
            if sys.getrefcount(memory) > holders - (memory is not self.memory):
                self.floor = max(words[0], ALIGNMENT)
            self.reply(failed, reply)


def main() -> None:
    replica = Replica()
    task = json.loads(replica.memory[: struct.unpack("q", os.read(SOCKET, 8))[0]])
    try:
        settle(task)
        description = replica.construct(task)
    except Exception as error:
        replica.reply(True, replica.failure(0, error, "stage"))
        return
    replica.reply(False, replica.write(0, json.dumps(description).encode()))
    with contextlib.suppress(ConnectionError):
        replica.serve()


if __name__ == "__main__":
    main()
