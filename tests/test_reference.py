import json
import re
import runpy
from pathlib import Path

from peewit.incidents.alert import Alert

DOCS = Path(__file__).parents[1] / "docs"


def test_generated_tables_and_schemas_match_the_code():
    for path, text in runpy.run_path(str(DOCS / "reference.py"))["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run: python docs/reference.py"


def test_the_example_alert_is_what_the_code_writes():
    example = json.loads(re.search(r"```json\n(.*?)```", (DOCS / "alerts.md").read_text(), re.S)[1])
    assert json.loads(Alert.model_validate(example).model_dump_json()) == example
