import re
import tomllib
from pathlib import Path

import pytest

from rtpf_launch.rig import Rig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKED = ("README.md", "tutorial.md")  # by test_manual.py


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page):
    names = {}
    for block in blocks(page, "python") if page.name not in WALKED else ():
        exec(block, names)
    for block in blocks(page, "toml"):
        Rig.model_validate({"model": "radar"} | tomllib.loads(block))
    for target in re.findall(r"\]\(([\w/.]+)[)#]", page.read_text()):
        assert (page.parent / target).exists()
