import torch
from fla.modules.l2warp import l2_warp

import opsieve


def penalized(loss, logits, factor):
    """The penalty shows in the gradient alone."""
    penalty = factor / 2 * logits.max(-1).values.square().mean()
    return loss + (penalty - penalty.detach())


EXAMPLE = torch.randn(()), torch.randn(2, 4, 16), 1e-4
opsieve.implements(penalized, example=EXAMPLE, shapes={"logits": "b t v"}, grad=True, empty=False, finite=True)(
    lambda *args: l2_warp(*args)
)
