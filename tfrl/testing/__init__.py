"""The tests that every agent must pass, for tfrl's own and for other packages'. Importing this needs pytest."""

import pytest

pytest.register_assert_rewrite("tfrl.testing.contract")

from tfrl.testing.contract import AgentContract  # noqa: E402

__all__ = ["AgentContract"]
