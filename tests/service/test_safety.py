"""TLS, tokens, and what remote callers may do."""

import fcntl
import http.client
import socket
import ssl
from pathlib import Path

import gevent.ssl
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from service_support import (
    amount_added,
    both_protocols,
    client_of,
    eventually,
    save_adder,
    write_certificate,
    write_config,
)
from sluice_tools.program import Daemon
from support import call, refusal, sluice

pytestmark = pytest.mark.parsers


def bearer(token):
    return {"headers": {"authorization": f"Bearer {token}"}}


@pytest.fixture
def models(tmp_path):
    return {"add": {"source": save_adder(1, tmp_path / "add.onnx")}}


@both_protocols
def test_tls_and_tokens_from_credentials(protocol, models, tmp_path, monkeypatch):
    def secure_client():
        if protocol is tritonclient.grpc:
            return client_of(
                daemon,
                protocol,
                ssl=True,
                root_certificates=certificate,
                channel_args=[("grpc.use_local_subchannel_pool", 1)],
            )
        context = gevent.ssl.create_default_context(cafile=certificate)
        return client_of(daemon, protocol, ssl=True, ssl_context_factory=lambda **_: context)

    def accepts(token):
        with secure_client() as client:
            try:
                return amount_added(client, **bearer(token)) == 1
            except InferenceServerException:
                return False

    secrets = tmp_path / "credentials"
    secrets.mkdir()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(secrets))
    certificate = str(write_certificate(secrets))
    (secrets / "tokens").write_text("\ufeff# team\r\nfirst\r\n\r\n second \r\n")
    tls = {"certificate": "credential:tls.crt", "key": "credential:tls.key"}
    with Daemon(
        "--config", write_config(tmp_path, models, tls=tls, tokens="credential:tokens", control="control")
    ) as daemon:
        assert [accepts(token) for token in ("first", "second", "firs", "# team")] == [
            True,
            True,
            False,
            False,
        ]
        with secure_client() as client:
            assert client.is_server_ready()
            with pytest.raises(InferenceServerException, match=r"401|UNAUTHENTICATED"):
                client.get_model_metadata("add")
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            call(daemon, "/v2/health/live")
        with pytest.raises(InferenceServerException), client_of(daemon, tritonclient.grpc) as plain:
            plain.is_server_live()

        url = f"https://{daemon.address}"
        assert "certificate verify failed" in refusal("reload", url)
        assert "Bearer TOKEN" in refusal("reload", url, "--ca-file", certificate)
        sluice("reload", url, "--ca-file", certificate, "--token-file", secrets / "tokens")

        write_certificate(secrets)
        (secrets / "tokens").write_text("third")
        sluice("reload", f"unix:{tmp_path}/control")
        eventually(lambda: accepts("third"))
        assert not accepts("first")


def test_a_tls_client_that_leaves_or_idles_does_not_hold_up_a_stop(models, tmp_path):
    context = ssl.create_default_context(cafile=write_certificate(tmp_path))
    with Daemon(
        "--config", write_config(tmp_path, models, tls={"certificate": "tls.crt", "key": "tls.key"})
    ) as daemon:
        host, port = daemon.address.split(":")
        socket.create_connection((host, port)).close()
        idle = http.client.HTTPSConnection(daemon.address, context=context)
        idle.request("GET", "/metrics")
        assert b"sluice_ready" in idle.getresponse().read()
    idle.close()


@both_protocols
@pytest.mark.parametrize("allowed", [[], ["unload", "Shared_Memory"]])
def test_remote_callers_may_only_do_what_is_allowed(protocol, allowed, models, tmp_path):
    def remote():
        return {"headers": {"x-forwarded-for": "192.0.2.1"}}

    with (
        Daemon("--config", write_config(tmp_path, models, allow_remote=allowed)) as daemon,
        client_of(daemon, protocol) as client,
    ):

        def is_off(action, *arguments):
            try:
                action(*arguments, **remote())
            except InferenceServerException as error:
                return "is off for remote callers" in str(error)
            return False

        assert amount_added(client, **remote()) == 1
        shared = protocol.InferInput("x", [1, 4], "FP32")
        shared.set_shared_memory("r", 16)
        assert (
            is_off(client.infer, "add", [shared])
            == is_off(client.unregister_system_shared_memory)
            == (not allowed)
        )
        assert is_off(client.load_model, "add")
        assert call(daemon, "/sluice/reload", b"", {"Origin": "https://example.org"})[0] == 403
        assert is_off(client.unload_model, "add") == client.is_model_ready("add") == (not allowed)


@pytest.fixture
def default_port():
    """Both sanitizers' runs may be under way, and only one can have port 8001."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.usefixtures("default_port")
def test_loopback_is_the_default_and_a_taken_grpc_port_stops_only_who_chose_it(models, tmp_path):
    with Daemon("--config", write_config(tmp_path, models), http="8001", grpc=None) as daemon:
        assert (daemon.address, daemon.grpc_address) == ("127.0.0.1:8001", None)
    with socket.socket() as taken:
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        taken.bind(("127.0.0.1", 8001))
        taken.listen()
        with Daemon("--config", write_config(tmp_path, models), grpc=None) as daemon:
            assert daemon.grpc_address is None
        assert "127.0.0.1:8001: Address already in use" in refusal(
            "serve", tmp_path / "add.onnx", "--http=0", "--grpc=8001"
        )


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"tokens": "empty"}, "has no token"),
        ({"tokens": "add.onnx"}, "add.onnx:1: a token must be printable"),
        ({"tokens": "credential:../x"}, "without slashes"),
        ({"tls": {"certificate": "empty", "key": "tls.key"}}, "empty is not a PEM certificate"),
        ({"tls": {"certificate": "tls.crt", "key": "other/tls.key"}}, "is not the unencrypted PEM key"),
        ({"allow_remote": ["relaod"]}, "did you mean 'reload'"),
        ({"client_timeout": "5"}, "'5' is not a time"),
    ],
)
def test_mistakes(server, message, models, tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "other").mkdir()
    for folder in (tmp_path, tmp_path / "other"):
        write_certificate(folder)
    error = refusal("check", write_config(tmp_path, models, **server))
    assert message in error
    assert "daemon.yaml:" in error
