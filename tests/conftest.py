import numpy as np
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """An estimator with no `random_state` draws from NumPy's global generator, fixtures' too."""
    np.random.seed(0)
