"""Writes valid requests for the fuzzers of the request decoders, as the stock client encodes them."""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2

from sluice_tools.client import Tensors, triton_inputs

TENSORS: Tensors = {
    "a": np.array([[1.5, np.nan]], np.float32),
    "b": np.array([b"x\n", b""], object),
    "c": np.array([-3], np.int16),
    "d": np.array(True),
}


def write(folder: Path) -> None:
    for name in ("http", "grpc"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for kind in ("json", "binary", "shared"):
        inputs = triton_inputs(TENSORS, binary=kind == "binary")
        output = tritonclient.http.InferRequestedOutput("y", class_count=0 if kind == "shared" else 2)
        if kind == "shared":
            inputs[0].set_shared_memory("region", 8, 4)
            output.set_shared_memory("region", 8)
        body, size = tritonclient.http.InferenceServerClient.generate_request_body(
            inputs, [output], "id", timeout=9
        )
        (folder / "http" / kind).write_bytes(body[:size] + b"\0" + body[size:] if size else body)
    (folder / "http/gzip").write_bytes(gzip.compress(body))
    (folder / "http/target").write_text("/v2/models/m%41/versions/1/infer?x")
    settings = {"model": "m", "n": 2, "seed": 1, "stop": ["a"], "stream_options": {"include_usage": True}}
    (folder / "http/completion").write_text(json.dumps(settings | {"prompt": ["a", [1, 2]], "top_p": 0.5}))
    messages = [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
    (folder / "http/chat").write_text(json.dumps(settings | {"messages": messages, "tools": []}))

    message = service_pb2.ModelInferRequest(model_name="m", id="id")
    message.parameters["timeout"].int64_param = 9
    message.outputs.add(name="y").parameters["classification"].int64_param = 2
    message.inputs.add(name="a", datatype="FP32", shape=[2]).contents.fp32_contents.extend([1, 2])
    message.inputs.add(name="c", datatype="INT16", shape=[1]).contents.int_contents.append(3)
    (folder / "grpc/typed").write_bytes(message.SerializeToString())
    del message.inputs[:]
    for tensor in triton_inputs(TENSORS, protocol=tritonclient.grpc):
        message.inputs.append(tensor._get_tensor())
        message.raw_input_contents.append(tensor._get_content())
    (folder / "grpc/raw").write_bytes(message.SerializeToString())
    message.inputs[0].parameters["shared_memory_region"].string_param = "region"
    message.inputs[0].parameters["shared_memory_byte_size"].int64_param = 8
    del message.raw_input_contents[0]
    (folder / "grpc/shared").write_bytes(message.SerializeToString())

    # A link's frame, with 40 INT8 values as two runs and one string.
    header = (
        b"\x12\x0f\x12\x04INT8\x1a\x01\x28\x20\x02\x2a\x02\x14\x14"
        + b"\x12\x0c\x12\x05BYTES\x1a\x01\x01\x20\x05"
    )
    (folder / "grpc/frame").write_bytes(len(header).to_bytes(4, "little") + header + b"\1\2\1\0\0\0x")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
