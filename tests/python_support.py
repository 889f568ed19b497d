"""What the tests of Python stages share."""

import json
import textwrap

import numpy as np

# It does what the first number of its request says, and otherwise scales its input.
MOODY = """
import os, sys, time, ctypes
import numpy as np

class Moody:
    inputs = {"x": ("FP32", [-1, 4])}
    outputs = {"y": ("FP32", [-1, 4]), "pid": ("INT64", [-1])}

    def __init__(self, factor=2):
        self.factor = factor

    def __call__(self, x):
        answer = {"y": x * np.float32(self.factor), "pid": np.full(len(x), os.getpid())}
        for order in x[:, 0]:
            if order == 101: raise ValueError("no good\\nerror: forged")
            if order == 102: return {}["missing"]
            if order == 103: ctypes.string_at(0)
            if order == 104: sys.exit(3)
            if order == 105: ctypes.PyDLL(None).sleep(1000)
            if order == 106: print("chatter " * 100_000); os.write(1, b"\\xff raw\\n"); print("to stderr", file=sys.stderr)
            if order == 107: answer["y"] = x.astype(np.float64)
            if order == 108: answer["y"] = x[:, :3]
            if order == 109: del answer["pid"]
            if order == 110: return x
            if order == 111: self.hoard = np.ones(1 << 27); time.sleep(30)
            if order == 112: time.sleep(0.2)
        return answer
"""
REFUSE, RAISE, CRASH, EXIT, HANG, PRINT, WRONG_TYPE, WRONG_SHAPE, MISSING, NO_DICT, HOARD, DAWDLE = range(
    101, 113
)


def order(number):
    return {"x": np.float32([[number, 1, 2, 3]])}


def write_pipeline(folder, stages, outputs, name="pipeline.yaml", **keys):
    (folder / name).write_text(
        json.dumps({"stages": stages, "outputs": outputs, **keys}, indent=1, default=str)
    )
    return folder / name


def write_stage(folder, code, name, inputs=("x",), outputs=("y",), **keys):
    """A pipeline of one Python stage."""
    folder.mkdir(exist_ok=True)
    (folder / "stage.py").write_text(textwrap.dedent(code))
    stage = {"python": f"stage.py:{name}", "inputs": {each: f"input.{each}" for each in inputs}, **keys}
    return write_pipeline(folder, {"own": stage}, {each: f"own.{each}" for each in outputs})


def write_moody(folder, **keys):
    return write_stage(folder, MOODY, "Moody", outputs=("y", "pid"), **keys)
