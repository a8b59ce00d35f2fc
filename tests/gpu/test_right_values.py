"""Known values on each vendor's stand-in."""

import pytest
from right_values import *  # noqa: F403


@pytest.fixture
def length(platform):
    return 70_000
