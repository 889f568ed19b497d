"""The saved report and the daemon's live view, as a real browser draws them."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import threading

import pytest

from service_support import status_of, write_config
from sluice_tools.program import Daemon
from sluice_tools.three_stage import EXAMPLE
from support import CPUS, call, example_request, json_request, save, sluice

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Debian's chromium")


def drawn(address, folder):
    """The page's body once its script has run, without that script."""
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={folder}/browser",
        "--enable-logging=stderr",
    ]
    offline = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    done = subprocess.run(
        [*browser, *offline, "--virtual-time-budget=500", "--dump-dom", address],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    assert not re.search("Uncaught|Content Security Policy", done.stderr), done.stderr
    body = done.stdout.split("<body>")[1].split("<script")[0]
    assert not re.search("NaN|undefined|Infinity", body)
    return body


def test_the_saved_report(tmp_path):
    sluice("profile", EXAMPLE, "--seconds=0.05", "--compare", "--html", tmp_path / "r.html")
    page = drawn(f"file://{tmp_path}/r.html", tmp_path)
    assert (page.count('<g class="stage">'), page.count('class="edge"')) == (3, 6)
    assert page.count('<g class="run">') >= 3 * 24
    assert page.count("<polyline") == 2
    assert "each stage with" in page
    assert "Measured on data_0 [3, 3] (made up)" in page


def test_names_stay_text(tmp_path):
    name = "</script><img src=x onerror=alert(1)><!--"
    model = save(f'g (float[2] x) => (float[2] "{name}") {{ "{name}" = Neg(x) }}', tmp_path / "<b>.onnx")
    sluice("profile", model, "--stages=1", "--seconds=0.02", "--ops", "--html", tmp_path / "r.html")
    page = drawn(f"file://{tmp_path}/r.html", tmp_path)
    assert ">&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!--</td>" in page
    assert "&lt;b&gt;.onnx</h1>" in page


def test_the_live_view(tmp_path):
    with Daemon(EXAMPLE, "--name=m", f"--device=cpu:{CPUS[0]}") as daemon:
        assert "No request has run yet" in drawn(f"http://{daemon.address}/sluice/view/", tmp_path)
        for _ in range(5):
            call(daemon, "/v2/models/m/infer", json_request(example_request()))
        page = drawn(f"http://{daemon.address}/sluice/view", tmp_path)
    assert (page.count('<g class="stage">'), page.count('<g class="run">')) == (3, 15)
    assert '<form id="login" hidden' in page


def test_the_live_view_shows_nothing_without_a_token(tmp_path):
    (tmp_path / "tokens").write_text("0123456789abcdef0123\n")
    (tmp_path / "d.yaml").write_text(f"server: {{tokens: tokens}}\nmodels: {{m: {{source: {EXAMPLE}}}}}\n")
    with Daemon("--config", tmp_path / "d.yaml") as daemon:
        page = drawn(f"http://{daemon.address}/sluice/view", tmp_path)
        assert [call(daemon, f"/sluice/{route}")[0] for route in ("report", "trace", "trace/m")] == [401] * 3
    assert '<form id="login">' in page
    assert "<article" not in page


@pytest.mark.parametrize(("allowed", "shown"), [(False, "refused"), (True, "result")])
def test_a_web_page_runs_a_model_only_if_it_is_allowed(allowed, shown, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{site.server_port}"
        with Daemon(
            "--config",
            write_config(
                tmp_path, {"m": {"source": EXAMPLE, "stages": None}}, allow_origins=[origin] * allowed
            ),
        ) as daemon:
            (tmp_path / "index.html").write_text(f"""<body><p id="out"></p><script>
                const send = options => fetch("http://{daemon.address}/v2/models/m/infer",
                  {{method: "POST", body: '{json.dumps(json_request(example_request()))}', ...options}});
                send({{mode: "no-cors"}}).then(() => send({{headers: {{"Content-Type": "application/json"}}}}))
                  .then(reply => reply.json()).then(reply => reply.outputs[0].name, () => "refused")
                  .then(text => out.textContent = text);</script>""")
            assert f">{shown}<" in drawn(origin, tmp_path)
            assert status_of(daemon, "m")["requests"]["ok"] == 2 * allowed
        site.shutdown()


def test_a_name_that_has_come_to_mean_loopback_reads_nothing(tmp_path):
    with Daemon(EXAMPLE, "--name=m") as daemon:
        assert "is not known as" in drawn(
            f"http://rebound.test:{daemon.address.split(':')[1]}/sluice/status", tmp_path
        )
