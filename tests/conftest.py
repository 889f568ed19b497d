import pytest

import sluice_tools  # noqa: F401 (turns ONNX Runtime's telemetry off before any test imports it)


@pytest.fixture(autouse=True, scope="session")
def private_plan_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CACHE_DIRECTORY", str(tmp_path_factory.mktemp("cache")))
        yield
