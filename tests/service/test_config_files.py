"""The example files, and the schemas that editors check them with."""

import json
import re

import jsonschema
import pytest
import yaml

from sluice_tools.three_stage import EXAMPLE
from support import CONFIGS, ROOT, refusal

DAEMON, PIPELINE = (
    json.loads((CONFIGS / f"{name}.schema.json").read_text()) for name in ("sluice", "pipeline")
)


@pytest.mark.parametrize(
    ("file", "schema"),
    [
        (CONFIGS / "sluice.yaml", DAEMON),
        (CONFIGS / "production.yaml", DAEMON),
        (EXAMPLE, PIPELINE),
        (next((ROOT / "tests/data/format-1").rglob("pipeline.yaml")), PIPELINE),
    ],
)
def test_examples_satisfy_their_schema(file, schema):
    jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            yaml.safe_load(file.read_text().replace("source", "sauce").replace("inputs", "imputs")), schema
        )


@pytest.mark.parametrize("section", ["server", "model"])
def test_the_program_the_schema_the_example_and_the_manual_have_the_same_keys(section, tmp_path):
    example = yaml.safe_load((CONFIGS / "production.yaml").read_text())
    if section == "server":
        keys, shown, wrap = (
            DAEMON["properties"]["server"],
            set(example["server"]),
            lambda part: {"server": part},
        )
    else:
        keys, shown = (
            DAEMON["properties"]["models"]["additionalProperties"],
            set().union(*example["models"].values()),
        )
        wrap = lambda part: {"models": {"m": part}}  # noqa: E731
    assert set(keys["properties"]) == shown
    (tmp_path / "d.yaml").write_text(json.dumps(wrap(dict.fromkeys([*shown, "zzzzzzzzzzzzzzzz"]))))
    assert "unknown key 'zzzzzzzzzzzzzzzz'" in refusal("check", tmp_path / "d.yaml")
    assert shown <= set(re.findall(r"[\w]+(?=`)", (ROOT / "docs/files.md").read_text()))
