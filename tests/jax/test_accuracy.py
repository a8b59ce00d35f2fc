"""The table of errors in docs/accuracy.md holds."""

import re
from pathlib import Path

import pytest

import ulps

PAGE = (Path(__file__).parents[2] / "docs/accuracy.md").read_text()
ROWS = re.findall(r"^\| `(\w+)` \| ([\d. |]+) \|$", PAGE, re.MULTILINE)
DOCUMENTED = {name: [float(bound) for bound in bounds.split("|")] for name, bounds in ROWS}


@pytest.mark.parametrize("name", ulps.FUNCTIONS)
def test_error_is_as_documented(name):
    for (title, dtype), bound in zip(ulps.TYPES.items(), DOCUMENTED[name], strict=True):
        error, arguments = ulps.worst(name, dtype, 1 << 16)
        assert error <= bound + 0.001, f"{name} of {arguments} in {title}"
        assert bound <= 4 or name == "erfc"
