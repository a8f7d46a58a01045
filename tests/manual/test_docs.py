"""The code in the README and the manual runs, and the docs leave nothing out."""

import re
import sys

import pytest
from support import ROOT, run_quietly

import atomics

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
SCRIPTS = [
    pytest.param(
        script, id=f"{page}-{number}", marks=[pytest.mark.needs("rlimit")] * ("RLIMIT" in script)
    )
    for page in PAGES
    for number, script in enumerate(
        re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())
    )
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_in_the_docs_runs_and_checks_its_result(script, tmp_path):
    assert "assert " in script
    (tmp_path / "script.py").write_text(script)
    run_quietly([sys.executable, "script.py"], cwd=tmp_path)


def test_every_public_name_is_in_the_reference():
    reference = "".join((ROOT / page).read_text() for page in PAGES[1:])
    assert [name for name in atomics.__all__ if not re.search(rf"\b{name}\b", reference)] == []


def test_the_recipes_list_every_example():
    listed = re.findall(r"\(\.\./examples/(.*?)\)", (ROOT / "docs/recipes.md").read_text())
    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples").glob("*.py"))
