"""The ranker's loss: a softmax over each request's candidates.

Unlike a yes-or-no loss for each row, it is blind to anything that shifts a whole request, so no tree is spent on
learning which users are easy.
"""

import numpy as np

from shortlist.arrays import Array, Floats, Mask
from shortlist.kernels import kernel


@kernel
def softmax_loss(scores: Array, labels: Mask, weights: Floats, offsets: Array) -> tuple[float, Floats, Floats]:
    """The mean loss, and each row's gradient and curvature. `offsets` mark where each request's rows start.

    A positive's weight is what it is worth. A negative's is the number of candidates that it stands for.
    """
    gradients, curvatures = np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    loss = all_worth = 0.0
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        total = worth = 0.0
        for row in rows:
            gradients[row] = np.exp(np.float32(scores[row] - scores[offsets[request]])) * (
                1 if labels[row] else weights[row]
            )
            total += gradients[row]
            worth += weights[row] * labels[row]
        for row in rows:
            share = gradients[row] / total
            gradients[row] = worth * share - weights[row] * labels[row]
            curvatures[row] = worth * share * (1 - share)
            if labels[row]:
                loss -= weights[row] * np.log(share)
        all_worth += worth
    return loss / all_worth, gradients, curvatures
