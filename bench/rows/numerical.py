"""What the pools run with NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from harness.usage import private_bytes


@dataclass
class Model:
    weights: Any

    def score(self, index: int) -> float:
        return float(self.weights[index % len(self.weights)])


def column_sum(table: Any, column: int) -> tuple[float, int]:
    return float(table[:, column].sum()), private_bytes()


def largest_singular_value(side: int) -> float:
    return float(np.linalg.svd(np.random.default_rng(0).random((side, side)))[1][0])
