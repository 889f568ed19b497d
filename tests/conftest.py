import pytest

import sluice_tools  # noqa: F401 (turns ONNX Runtime's telemetry off before any test imports it)


@pytest.fixture(autouse=True, scope="session")
def private_plan_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CACHE_DIRECTORY", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def sanitizer_logs(tmp_path_factory):
    """A daemon restarts a worker that a sanitizer has ended, so only the report shows that."""
    folder = tmp_path_factory.mktemp("sanitizers")
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"):
            patch.setenv(variable, f"log_path={folder}/report", prepend=":")
        patch.setenv("TSAN_OPTIONS", "atexit_sleep_ms=0", prepend=":")  # or each worker's exit takes a second
        # A worker whose daemon has gone exits at once, without joining its threads.
        patch.setenv("TSAN_OPTIONS", "report_thread_leaks=0", prepend=":")
        yield folder
    take_reports(folder)


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_logs):
    yield
    take_reports(sanitizer_logs)


@pytest.fixture
def real_crashes(monkeypatch):
    """For tests whose workers are meant to crash. A sanitizer would report that, and hide the signal."""
    for variable in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
        monkeypatch.setenv(variable, "handle_segv=0:handle_sigbus=0:handle_sigfpe=0", prepend=":")


def take_reports(folder):
    reports = {file: file.read_text() for file in folder.iterdir()}
    for file in reports:
        file.unlink()
    assert not any(reports.values()), "\n".join(reports.values())
