"""Python stages, through the program and the daemon."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc

import python_support as moods
from python_support import order, write_moody, write_pipeline, write_stage
from service_support import (
    client_of,
    eventually,
    infer,
    post,
    restarts_of,
    save_adder,
    status_of,
    write_config,
)
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from support import CPUS, call, floats, manifest, needs_two_cpus, refusal, run, sluice


def is_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def answering_pid(daemon):
    request = {"x": floats(2, 4)}
    (answer,) = infer_all(daemon.address, "m", [request], 1)
    np.testing.assert_array_equal(answer["y"], 2 * request["x"])
    return answer["pid"][0]


def serve(source, log=None, **settings):
    return Daemon(
        "--config",
        write_config(source.parent, {"m": {"source": source, "stages": None, **settings}}),
        log=log,
    )


@pytest.fixture(scope="module")
def moody(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moody")
    source = write_moody(folder, device=f"cpu:{CPUS[0]}")
    with (folder / "log").open("w") as log, serve(source, log, stuck_after="4s") as daemon:
        yield daemon, folder / "log"


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("mood", "status", "message"),
    [
        (moods.REFUSE, 400, "ValueError: no good"),
        (moods.RAISE, 500, "KeyError: 'missing'"),
        (moods.WRONG_TYPE, 500, "output 'y' is float64, but the class declares float32"),
        (moods.WRONG_SHAPE, 500, "output 'y': it has shape [1, 3], but the class declares FP32 [?, 4]"),
        (moods.MISSING, 500, "a dict with the keys ['y', 'pid'], not ['y']"),
        (moods.NO_DICT, 500, "not a ndarray"),
    ],
)
def test_a_failure_is_its_requests_alone(moody, mood, status, message):
    daemon, _ = moody
    before = answering_pid(daemon)
    code, reply = post(daemon, "m", order(mood))
    assert code == status
    assert reply["error"].startswith("stage 'own' failed")
    assert message in reply["error"]
    assert answering_pid(daemon) == before


def test_tracebacks_and_prints_go_to_the_log_as_text(moody):
    daemon, log = moody
    assert [post(daemon, "m", order(mood))[0] for mood in (moods.RAISE, moods.REFUSE, moods.PRINT)] == [
        500,
        400,
        200,
    ]
    eventually(lambda: "Moody: to stderr" in log.read_text(errors="replace"))
    text = log.read_text(errors="replace")
    assert 'stage.py", line 16, in __call__' in text
    assert "Moody: chatter" in text
    assert "\nerror: forged" not in text


@pytest.mark.threads
@pytest.mark.parametrize(
    ("mood", "parameters", "status", "message"),
    [
        (moods.CRASH, {}, 500, "died of SIGSEGV"),
        (moods.EXIT, {}, 500, "exited with code 3"),
        (moods.HANG, {}, 500, "was stuck"),
        (moods.HANG, {"timeout": 1_000_000}, 504, "deadline"),
    ],
)
def test_a_crash_or_a_hang_costs_only_that_process(moody, mood, parameters, status, message):
    daemon, _ = moody
    before = answering_pid(daemon)
    with ThreadPoolExecutor(4) as pool:
        guilty = pool.submit(post, daemon, "m", order(mood), **parameters)
        list(pool.map(lambda _: answering_pid(daemon), range(30)))
    assert guilty.result()[0] == status
    assert message in guilty.result()[1]["error"]
    assert answering_pid(daemon) != before
    assert not is_alive(before)
    assert restarts_of(daemon, "m") == 0


def test_a_short_run_that_is_given_up_keeps_its_process(moody):
    daemon, _ = moody
    before = answering_pid(daemon)
    os.kill(before, signal.SIGSTOP)
    try:
        assert post(daemon, "m", order(0), timeout=200_000)[0] == 504
    finally:
        os.kill(before, signal.SIGCONT)
    assert answering_pid(daemon) == before


@pytest.mark.threads
def test_a_process_that_is_killed_fails_no_request(moody):
    daemon, _ = moody
    for _ in range(3):
        os.kill(answering_pid(daemon), signal.SIGKILL)
    answering_pid(daemon)


def test_processes_count_as_memory_and_end_with_the_daemon(tmp_path):
    with serve(write_moody(tmp_path, device=f"cpu:{CPUS[0]}"), max_memory="600MiB") as daemon:
        assert post(daemon, "m", order(moods.HOARD))[0] == 413
        pid = answering_pid(daemon)
        status = status_of(daemon, "m")
        pages = [
            int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in (pid, status["worker_pid"])
        ]
        assert status["worker_memory_bytes"] == pytest.approx(4096 * sum(pages), rel=0.05)
        with ThreadPoolExecutor() as pool:
            pool.submit(post, daemon, "m", order(moods.HANG))
            eventually(lambda: "nanosleep" in Path(f"/proc/{pid}/wchan").read_text())
            daemon.kill()
        eventually(lambda: not is_alive(pid))


@needs_two_cpus
@pytest.mark.threads
def test_replicas_are_processes_on_their_own_cores(tmp_path):
    with serve(write_moody(tmp_path, device=[f"cpu:{cpu}" for cpu in CPUS[:2]])) as daemon:
        answers = infer_all(daemon.address, "m", [order(moods.DAWDLE)] * 4, 4)
        pids = {int(answer["pid"][0]) for answer in answers}
        assert sorted(cpu for pid in pids for cpu in os.sched_getaffinity(pid)) == CPUS[:2]


@pytest.mark.threads
def test_a_refused_request_harms_no_other_of_its_batch(tmp_path):
    source = write_stage(
        tmp_path, moods.MOODY, "Moody", device=[f"cpu:{cpu}" for cpu in CPUS[:2]], rows_independent=True
    )
    requests = [{"x": floats(1 + seed % 3, 4, seed=seed)} for seed in range(300)]
    with serve(source, max_batch=8, max_batch_delay="2ms") as daemon, ThreadPoolExecutor() as pool:
        refused = pool.map(lambda _: post(daemon, "m", order(moods.REFUSE))[0], range(20))
        answers = infer_all(daemon.address, "m", requests, 12)
        assert set(refused) == {400}
        assert status_of(daemon, "m")["batches"] < len(requests)
    for request, answer in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(answer["y"], 2 * request["x"])


ECHO = """
import numpy as np
TYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES".split()

class Echo:
    inputs = {name: (name, [None, -1]) for name in TYPES}
    outputs = {f"flipped {name}": (name, [-1, -1]) for name in TYPES} | {"count": ("INT32", [])}

    def __call__(self, **arrays):
        return {f"flipped {name}": x.T for name, x in arrays.items()} | {"count": arrays["FP32"].size}
"""


@pytest.mark.parsers
def test_every_type_and_size_crosses_whole(tmp_path):
    names = [
        "BOOL",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "FP16",
        "FP32",
        "FP64",
        "BYTES",
    ]
    source = write_stage(
        tmp_path, ECHO, "Echo", names, ["count", *(f"flipped {name}" for name in names)], device="cpu"
    )
    random = np.random.default_rng(0)
    with serve(source) as daemon, client_of(daemon, tritonclient.grpc) as client:
        for shape in [(1, 1), (0, 3), (700, 900), *random.integers(1, 40, (20, 2))]:
            request = {
                name: random.integers(0, 100, shape).astype(name.lower().replace("fp", "float"))
                for name in names[:-1]
            }
            request["BYTES"] = np.array(
                [[random.bytes(size) + b"\0" for size in random.integers(0, 99, 3)] + [b""]], object
            )
            result = infer(client, "m", request)
            assert result.as_numpy("count") == np.prod(shape)
            for name, array in request.items():
                assert result.as_numpy(f"flipped {name}").tolist() == array.T.tolist(), name


def test_an_input_that_the_stage_keeps_or_changes_stays_its_own(tmp_path):
    code = """
    import numpy as np
    class Previous:
        inputs = {"x": ("FP32", [-1])}
        outputs = {"y": ("FP32", [-1])}
        kept = []
        def __call__(self, x):
            x += 1
            if len(x) in (3, 400_001): self.kept.append(x[1:])
            return {"y": np.concatenate([x[:1], *self.kept])}
    """
    requests = [{"x": floats(size, seed=seed)} for seed, size in enumerate([2, 3, 5, 400_001, 3, 900_000, 2])]
    with serve(write_stage(tmp_path, code, "Previous", device="cpu")) as daemon:
        answers = infer_all(daemon.address, "m", requests, 1)
    kept = [each["x"][1:] + 1 for each in requests if len(each["x"]) in (3, 400_001)]
    np.testing.assert_array_equal(answers[-1]["y"], np.concatenate([requests[-1]["x"][:1] + 1, *kept]))


@pytest.fixture
def project(tmp_path):
    """Code in a folder of its own, with modules and data that it finds in several ways, before an ONNX stage."""
    folder = tmp_path / "project"
    files = {
        "code/tokenize.py": """
import json, os
from pathlib import Path
import numpy as np
from helpers import scale

class Shift:
    inputs = {"x": ("FP32", [-1, 4])}
    outputs = {"y": ("FP32", [-1, 4])}

    def __init__(self, table, typed):
        assert typed == [1, 2.5, "3", True, None, "no", {"a": "é"}], typed
        self.table, self.opened = table, float(Path(__file__).with_name("ope" + "ned.txt").read_text())

    def __call__(self, x):
        import late
        listed = float(Path("data", os.listdir("data")[0]).read_text())
        named = float((Path(__file__).parent / "named.txt").read_text())
        return {"y": scale.apply(x) + np.float32(late.AMOUNT + self.opened + named + listed + float(open(self.table).read()))}
""",
        "code/helpers/__init__.py": "",
        "code/helpers/scale.py": "from .factor import FACTOR\ndef apply(x): return x * FACTOR",
        "code/helpers/factor.py": "FACTOR = 3",
        "code/late.py": "AMOUNT = 1",
        "code/opened.txt": "10",
        "code/named.txt": "100",
        "code/secret.txt": "not for the bundle",
        "data/listed.txt": "1000",
        "../table.txt": "10000",
        "pipeline.yaml": """
stages:
  shift:
    python: code/tokenize.py:Shift
    options: {table: ../table.txt, typed: [1, 2.5, "3", yes, null, 'no', {a: é}]}
    files: data
    inputs: {x: input.x}
  add: {model: add.onnx, inputs: {x: shift.y}}
outputs: {y: add.y}
""",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    save_adder(5, folder / "add.onnx")
    return folder


X = {"x": np.round(floats(2, 4))}
Y = {"y": 3 * X["x"] + 11116}


@pytest.mark.parsers
def test_a_bundle_has_the_stages_files_and_no_others(project, tmp_path):
    plan = sluice_json("partition", project / "pipeline.yaml", "-o", tmp_path / "written")
    assert [stage["engine"] for stage in plan["stages"]] == ["python", "onnxruntime"]
    assert not list(project.rglob("__pycache__"))
    shutil.rmtree(project)
    (tmp_path / "table.txt").unlink()
    bundle = shutil.move(tmp_path / "written", tmp_path / "moved")
    assert_same(run(bundle, X, tmp_path), Y)
    assert not list(bundle.rglob("secret.txt"))
    sluice("export", bundle, "-o", tmp_path / "again")
    assert manifest(tmp_path / "again")["checksums"] == manifest(bundle)["checksums"]
    profile = sluice_json("profile", bundle, "--seconds=0.2", "--ops")
    assert profile["stages"][0]["service_ms"]["median"] > 0
    next(bundle.rglob("factor.py")).write_text("FACTOR = 4")
    assert "does not match its checksum" in refusal("check", bundle)
    assert "--base-image" in refusal(
        "export", tmp_path / "again", "--format=kubernetes", "-o", tmp_path / "k"
    )


def test_a_reload_takes_edits_that_a_restart_does_not(project):
    with serve(project / "pipeline.yaml", devices=f"cpu:{CPUS[0]}") as daemon:
        (project / "code/helpers/factor.py").write_text("FACTOR = 4")
        os.kill(status_of(daemon, "m")["worker_pid"], signal.SIGKILL)
        assert_same(infer_all(daemon.address, "m", [X], 1)[0], Y)
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["m"]
        assert_same(infer_all(daemon.address, "m", [X], 1)[0], {"y": Y["y"] + X["x"]})
        (project / "code/helpers/factor.py").write_text("FACTOR = (")
        assert "SyntaxError" in call(daemon, "/sluice/reload", {})[1]["error"]
        assert_same(infer_all(daemon.address, "m", [X], 1)[0], {"y": Y["y"] + X["x"]})


def test_another_host_serves_it_for_a_front_that_has_no_python(project, tmp_path):
    bundle = tmp_path / "bundle"
    sluice("export", project / "pipeline.yaml", "-o", bundle)
    with Daemon(bundle, "--stage=shift") as far:
        devices = [f"--device=grpc://{far.grpc_address}", "--device=cpu"]
        with Daemon(bundle, "--name=m", *devices, launcher=["env", "PATH=/nonexistent"]) as front:
            assert_same(infer_all(front.address, "m", [X], 1)[0], Y)
        text = (bundle / "pipeline.yaml").read_text()
        (bundle / "pipeline.yaml").write_text(text.replace("2.5", "2.25"))
        np.savez(tmp_path / "x.npz", **X)
        assert "other" in refusal("run", bundle, *devices, "--input", tmp_path / "x.npz")


def test_the_interpreter_is_the_users_own(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    assert "cannot import NumPy" in refusal("check", write_moody(tmp_path, interpreter="bare/bin/python"))
    nowhere = {"env": os.environ | {"PATH": "/nonexistent", "SLUICE_PYTHON": ""}}
    sluice("check", write_moody(tmp_path, interpreter=sys.executable), **nowhere)
    assert "no program 'python3'" in refusal("check", write_moody(tmp_path), **nowhere)


SOUND = 'class S:\n inputs = {"x": ("FP32", [1])}\n outputs = {"y": ("FP32", [1])}\n def __call__(self, x): pass\n'


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("class T: pass", {}, "has no class S; it has T"),
        ("\nimport not_installed", {}, "stage.py:2: ModuleNotFoundError"),
        ("class S:\n  def (", {}, "stage.py, line 2"),
        ("import os; os.abort()", {}, "died of SIGABRT while it started"),
        ("class S: pass", {}, "needs `inputs`"),
        (SOUND.replace("FP32", "float32"), {}, "inputs['x'] has the datatype 'float32'"),
        (SOUND.replace("[1]", '["n"]'), {}, "whole numbers"),
        (SOUND.replace("__call__", "run"), {}, "`__call__`"),
        (SOUND, {"options": {"size": 1}}, "TypeError"),
        (SOUND, {"python": "stage.py"}, "FILE.py:CLASS"),
        (SOUND, {"python": "gone.py:S"}, "gone.py"),
        (SOUND, {"files": ["gone.txt"]}, "gone.txt"),
        (SOUND, {"model": "a.onnx"}, "give either"),
        (SOUND, {"python": None, "model": "stage.py"}, "FILE.py:CLASS"),
    ],
)
def test_a_mistake_names_its_stage_and_what_to_do(tmp_path, code, keys, message):
    error = refusal("check", write_stage(tmp_path, code, "S", **keys))
    assert "stage 'own'" in error
    assert message in error


def test_a_stages_input_is_checked_against_its_declaration(tmp_path):
    write_moody(tmp_path)
    (tmp_path / "any.py").write_text(
        'class Any:\n inputs = outputs = {"x": ("FP32", [-1, -1])}\n def __call__(self, x): return {"x": x}'
    )
    stages = {
        "a": {"python": "any.py:Any", "inputs": {"x": "input.x"}},
        "b": {"python": "stage.py:Moody", "inputs": {"x": "a.x"}},
    }
    np.savez(tmp_path / "x.npz", x=floats(1, 5))
    error = refusal("run", write_pipeline(tmp_path, stages, {"y": "b.y"}), "--input", tmp_path / "x.npz")
    assert "stage 'b' failed: input 'x' has shape [1, 5]" in error


def test_files_that_it_lists_or_names_in_part_come_along_and_secrets_do_not(tmp_path, monkeypatch):
    code = """
    import os, sqlite3
    from pathlib import Path

    class Reader:
        inputs, outputs = {"x": ("INT64", [1])}, {"y": ("INT64", [3])}

        def __init__(self):
            Path(os.environ["TOKEN_FILE"]).read_text()
            self.words = len(list(Path(__file__).with_name("wo" + "rds").glob("*")))
            self.tables = len(sqlite3.connect("sto" + "re.db").execute("select * from sqlite_master").fetchall())

        def __call__(self, x):
            return {"y": [self.words, self.tables, int(Path(f"n{x[0]}.txt").read_text())]}
    """
    source = write_stage(tmp_path, code, "Reader")
    for name, text in {
        "words/a": "",
        "words/b": "",
        "n1.txt": "7",
        ".cache/token": "secret",
        "tmp/other": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as store:
        store.execute("create table t (x)")
    monkeypatch.setenv("TOKEN_FILE", str(tmp_path / ".cache/token"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    sluice("export", source, "-o", tmp_path / "bundle")
    assert not list((tmp_path / "bundle").rglob("token"))
    assert run(tmp_path / "bundle", {"x": np.int64([1])}, tmp_path)["y"].tolist() == [2, 1, 7]


def test_a_slow_restart_is_not_the_next_requests_fault(tmp_path):
    code = moods.MOODY.replace("self.factor = factor", "self.factor = factor; time.sleep(2.5)")
    source = write_stage(tmp_path, code, "Moody", outputs=("y", "pid"), device=f"cpu:{CPUS[0]}")
    with serve(source, stuck_after="300ms") as daemon:
        assert post(daemon, "m", order(moods.HANG))[0] == 500
        answering_pid(daemon)
        assert restarts_of(daemon, "m") == 0


def test_a_load_that_never_ends_does_not_keep_the_daemon_from_exiting(tmp_path):
    source, log = write_moody(tmp_path), tmp_path / "log"
    config = write_config(tmp_path, {"m": {"source": source, "stages": None}}, drain_timeout="0")
    with log.open("w") as file, Daemon("--config", config, log=file) as daemon:
        hang = f"open({str(tmp_path / 'pid')!r}, 'x').write(str(os.getpid())); time.sleep(10**6)"
        write_stage(
            tmp_path, moods.MOODY.replace("self.factor = factor", hang), "Moody", outputs=("y", "pid")
        )
        daemon.process.send_signal(signal.SIGHUP)
        pid = eventually((tmp_path / "pid").read_text)
        answering_pid(daemon)
        daemon.exit_code = 1
    assert "does not finish; exiting without it" in log.read_text()
    eventually(lambda: not is_alive(pid))


def test_a_thread_may_print_while_the_stage_is_idle(tmp_path):
    chatter = "import threading; threading.Thread(target=lambda: print(('x' * 999 + chr(10)) * 300, 'the end')).start()"
    code = moods.MOODY.replace("self.factor = factor", f"self.factor = factor; {chatter}")
    source = write_stage(tmp_path, code, "Moody", outputs=("y", "pid"), device=f"cpu:{CPUS[0]}")
    with (tmp_path / "log").open("w") as log, serve(source, log):
        eventually(lambda: (tmp_path / "log").read_text().count("the end") >= 2)
