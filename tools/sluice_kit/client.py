"""A client of the daemon's HTTP protocol. The GPU host has no tritonclient."""

import http.client
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Tensors = dict[str, Array]

MODEL = "model"  # the name that every case serves under
INFER = f"/v2/models/{MODEL}/infer"
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"float16": "FP16", "float32": "FP32", "int64": "INT64"}
DTYPES = {datatype: np.dtype(name) for name, datatype in DATATYPES.items()}


class RefusedError(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP {status}: {body.decode(errors='replace')}")
        self.status = status


def describe(name: str, tensor: Array, **parameters: Any) -> dict[str, Any]:
    datatype = DATATYPES[tensor.dtype.name]
    return {"name": name, "datatype": datatype, "shape": tensor.shape, "parameters": parameters}


def exchange(address: str, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[Any, bytes]:
    """The reply's JSON, and the bytes that follow it."""
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        reply = response.read()
    if response.status != 200:
        raise RefusedError(response.status, reply)
    length = int(response.getheader(HEADER_LENGTH, len(reply)))
    return json.loads(reply[:length] or "null"), reply[length:]


def call(address: str, path: str, document: Any = None) -> Any:
    return exchange(address, path, None if document is None else json.dumps(document).encode(), {})[0]


def infer(address: str, request: Tensors, **parameters: Any) -> Tensors:
    inputs = [describe(name, tensor, binary_data_size=tensor.nbytes) for name, tensor in request.items()]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True, **parameters}}).encode()
    body = b"".join([header, *(tensor.tobytes() for tensor in request.values())])
    reply, data = exchange(address, INFER, body, {HEADER_LENGTH: str(len(header))})
    answer = {}
    for output in reply["outputs"]:
        size = output["parameters"]["binary_data_size"]
        answer[output["name"]] = np.frombuffer(data[:size], DTYPES[output["datatype"]]).reshape(
            output["shape"]
        )
        data = data[size:]
    return answer


def infer_all(address: str, requests: Sequence[Tensors], clients: int) -> list[Tensors]:
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda request: infer(address, request), requests))
