"""The ranker's loss: a softmax over each request's candidates.

Unlike a yes-or-no loss for each row, it is blind to anything that shifts a whole request, so no tree is spent on
learning which users are easy.

It is the loss of ListNet: Cao and others, "Learning to Rank: From Pairwise Approach to Listwise Approach", 2007.
"""

import numpy as np

from shortlist.arrays import Array, Floats, Mask
from shortlist.kernels import kernel


@kernel
def softmax_loss(scores: Array, labels: Mask, weights: Floats, offsets: Array) -> tuple[float, Floats, Floats]:
    """The mean loss, and each row's gradient and hessian. `offsets` mark where each request's rows start.

    A positive's weight is what it is worth. A negative's is the number of candidates that it stands for.
    """
    gradients, hessians = np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    loss = all_worth = np.float64(0)
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        total = worth = np.float64(0)
        for row in rows:
            gradients[row] = np.exp(np.float32(scores[row] - scores[offsets[request]])) * (
                1 if labels[row] else weights[row]
            )
            total += gradients[row]
            worth += weights[row] * labels[row]
        for row in rows:
            share = gradients[row] / total
            gradients[row] = worth * share - weights[row] * labels[row]
            hessians[row] = worth * share * (1 - share)
            if labels[row]:
                loss -= weights[row] * np.log(share)
        all_worth += worth
    return loss / all_worth, gradients, hessians
