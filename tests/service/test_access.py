"""Other users of the host, web pages, and keys that would turn protection off."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from service_support import eventually, metrics_of, post, save_adder, status_line_of, write_config
from sluice_tools.program import Daemon
from support import call, connect, floats, json_request, refusal, sluice

pytestmark = pytest.mark.parsers
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")

NOBODY = 65534
INFER = "/v2/models/add/infer"
UNLOAD = "/v2/repository/models/add/unload"

# It imports first, since the other user may not be able to read the environment.
AS_NOBODY = f"""
import os, sys, tritonclient.grpc, tritonclient.http
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
client = getattr(tritonclient, sys.argv[1]).InferenceServerClient(sys.argv[2])
try:
    getattr(client, sys.argv[3])(*eval(sys.argv[4]))
except Exception as error:
    print(error)
"""


def serve(folder, **server):
    return Daemon(
        "--config", write_config(folder, {"add": {"source": save_adder(1, folder / "add.onnx")}}, **server)
    )


def refusal_of_nobody(daemon, protocol, method, *arguments):
    address = daemon.address if protocol == "http" else daemon.grpc_address
    script = "import encodings.idna, gevent.resolver.thread, gevent.threadpool\n" + AS_NOBODY
    return subprocess.check_output(
        [sys.executable, "-c", script, protocol, address, method, repr(arguments)], text=True
    )


@pytest.fixture
def private_memory():
    file = Path(f"/dev/shm/sluice-test-{os.getpid()}")
    file.touch(0o600)
    file.write_bytes(bytes(16))
    yield file
    file.unlink()


@needs_root
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_another_user_has_no_privilege_until_the_file_allows_it(protocol, private_memory, tmp_path):
    register = ("register_system_shared_memory", "r", "/" + private_memory.name, 16)
    with serve(tmp_path) as daemon:
        assert refusal_of_nobody(daemon, protocol, "get_model_metadata", "add") == ""
        for action in (register, ("unload_model", "add")):
            assert f"allow_users: [{NOBODY}]" in refusal_of_nobody(daemon, protocol, *action)
        write_config(tmp_path, {"add": {"source": "add.onnx"}}, allow_users=["nobody"])
        sluice("reload", daemon.address)
        assert "belongs to another user" in refusal_of_nobody(daemon, protocol, *register)
        os.chown(private_memory, NOBODY, NOBODY)
        assert refusal_of_nobody(daemon, protocol, *register) == ""
        assert refusal_of_nobody(daemon, protocol, "unload_model", "add") == ""
        assert call(daemon, "/v2/models/add/ready")[0] == 400


@needs_root
def test_a_socket_that_was_closed_at_once_is_not_taken_for_roots(tmp_path):
    with serve(tmp_path) as daemon:
        os.kill(daemon.process.pid, signal.SIGSTOP)
        os.seteuid(NOBODY)
        try:
            connection = socket.socket()
        finally:
            os.seteuid(0)
        host, port = daemon.address.split(":")
        with connection:
            connection.connect((host, int(port)))
            connection.sendall(f"POST {UNLOAD} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        os.kill(daemon.process.pid, signal.SIGCONT)
        eventually(lambda: metrics_of(daemon)["sluice_denied_requests_total",] == 1)
        assert call(daemon, "/v2/models/add/ready")[0] == 200


def test_a_proxy_that_adds_no_header_has_no_privilege(tmp_path):
    with serve(tmp_path) as daemon:
        connection = connect(daemon)
        connection.sendall(f"POST {UNLOAD} HTTP/1.0\r\nHost: {daemon.address}\r\n\r\n".encode())
        assert "403" in status_line_of(connection)


def test_web_pages_and_foreign_names_are_refused_unless_allowed(tmp_path):
    def status(headers):
        return call(daemon, INFER, json.dumps(json_request({"x": floats(1, 4)})), headers)[0]

    with serve(tmp_path, allow_hosts=["Models.Example"], allow_origins=["https://App.example/"]) as daemon:
        refused = [
            {"Origin": "https://page.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "page.example:80", "Origin": "http://page.example:80"},
            {"Host": "localhost.page.example"},
        ]
        assert [status(headers) for headers in refused] == [403] * len(refused)
        allowed = [
            {"Origin": f"http://{daemon.address}"},
            {"Origin": "https://app.example"},
            {"Host": "models.example:8000"},
            {"Host": "LOCALHOST"},
            {"Host": "[::1]:8000"},
            {"Host": socket.gethostname()},
        ]
        assert [status(headers) for headers in allowed] == [200] * len(allowed)
        assert "`allow_hosts`" in call(daemon, "/sluice/status", None, {"Host": "page.example"})[1]["error"]
        assert call(daemon, "/v2/health/ready", None, {"Host": "page.example"})[0] == 200
        assert call(daemon, UNLOAD, b"", {"Origin": "https://app.example"})[0] == 403


@pytest.mark.parametrize("empty", [None, "", " "])
def test_an_empty_security_key_is_an_error(empty, tmp_path):
    (tmp_path / "tokens").write_text("secret")
    with serve(tmp_path, tokens="tokens", control="control") as daemon:
        for server, model in (
            ({"tokens": empty}, {}),
            ({"tls": empty}, {}),
            ({}, {"remote": {"token": empty}}),
            ({}, {"remote": {"ca": empty}}),
            ({}, {"ranges": empty}),
        ):
            write_config(tmp_path, {"add": {"source": "add.onnx", **model}}, **server)
            assert "is empty; give it a value" in refusal("reload", f"unix:{tmp_path}/control")
        assert post(daemon, "add", {"x": floats(1, 4)})[0] == 401
    assert "empty" in refusal("serve", tmp_path / "add.onnx", "--tokens", "", code=2)
