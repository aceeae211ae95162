"""The item tower's embedding tables in training.

They stay outside JAX, which sees only a batch's vectors. So a step costs the same for any catalogue, and one compiled
step serves every fit.
"""

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.kernels import summing_kernel
from shortlist.recall.towers.network import add_to, term_share

MEMORY = 0.99  # of a row's mean squared gradient


class Table:
    """Vectors that learn by RMSProp, with one step size a row. Only the rows that a batch touched are updated."""

    def __init__(self, vectors: Floats) -> None:
        self.vectors = vectors
        self.moments = np.zeros((len(vectors), 2), np.float32)  # fading sums: of squared gradients, and of updates
        self.slots = np.full(len(vectors), -1, np.int32)

    def learn(self, rows: Codes, gradients: Floats, rate: float, decay: float) -> tuple[Codes, Floats]:
        """`rows` names the rows that each gradient falls on. Returns the rows touched, and their summed gradients."""
        touched, sums = _gather_gradients(rows, gradients, self.slots)
        _descend(self.vectors, self.moments, touched, sums, rate, decay)
        return touched, sums


@summing_kernel
def _gather_gradients(rows: Codes, gradients: Floats, slots: Codes) -> tuple[Codes, Floats]:
    touched, count = np.empty(rows.size, np.int32), 0
    for row in rows.ravel():
        if row >= 0 and slots[row] < 0:
            touched[count], slots[row] = row, count
            count += 1
    sums = np.zeros((count, gradients.shape[1]), np.float32)
    for at in range(len(rows)):
        share = term_share(rows[at], len(slots))
        for row in rows[at]:
            if row >= 0:
                add_to(sums[slots[row]], gradients[at], share)
    slots[touched[:count]] = -1
    return touched[:count], sums


@summing_kernel
def _descend(vectors: Floats, moments: Array, rows: Codes, gradients: Floats, rate: float, decay: float) -> None:
    width = vectors.shape[1]
    for at, row in enumerate(rows):
        vector, gradient, square = vectors[row], gradients[at], np.float32(0)
        for column in range(width):
            square += gradient[column] * gradient[column]
        moments[row, 0] = MEMORY * moments[row, 0] + square / width
        moments[row, 1] = MEMORY * moments[row, 1] + 1
        step = np.float32(rate / (np.sqrt(moments[row, 0] / moments[row, 1]) + 1e-7))
        kept = np.float32(1 - rate * decay)
        for column in range(width):
            vector[column] = kept * vector[column] - step * gradient[column]
