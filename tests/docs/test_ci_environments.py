"""The other environments of CI name tests, which a rename must not leave behind."""

import re

import pytest
from support import ROOT


@pytest.mark.parametrize("script", sorted(ROOT.glob(".ci/environments/*")), ids=lambda p: p.name)
def test_the_tests_that_an_environment_names_exist(script):
    named = re.findall(r"(tests/[\w/.]+)(?:::(\w+))?", script.read_text())
    assert named
    for path, name in named:
        assert (ROOT / path).exists(), path
        assert not name or f"def {name}(" in (ROOT / path).read_text(encoding="utf-8"), name
