import pytest

from jaxlasso.estimators import base


@pytest.fixture(autouse=True)
def float32_stays_float32(monkeypatch):
    """These tests are of the solvers, so small data must reach them as large data would."""
    monkeypatch.setattr(base, "cheaply_in_float64", lambda *_: None)
