"""What the probes' confidence intervals share."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

CONFIDENCE = 0.95


def critical_t(count: ArrayLike) -> Any:
    """The half-width of Student's t interval for the mean of `count` values, in standard errors."""
    return scipy.special.stdtrit(np.subtract(count, 1), (1 + CONFIDENCE) / 2)
