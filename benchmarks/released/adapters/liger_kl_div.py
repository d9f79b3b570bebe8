"""Liger's KL divergence. Its last argument came with 0.3.1."""

import inspect

import torch
import torch.nn.functional as F
from liger_kernel.ops.kl_div import LigerKLDivLossFunction

import opsieve

EPS = [1e-10] * ("eps" in inspect.signature(LigerKLDivLossFunction.forward).parameters)


def divergence(log_q, p, reduction):
    return F.kl_div(log_q, p, reduction=reduction)


@opsieve.implements(
    divergence,
    example=(torch.randn(4, 32).log_softmax(-1), torch.randn(4, 32).softmax(-1), "batchmean"),
    shapes={"log_q": "n v", "p": "n v"},
    grad=["log_q"],
    empty=False,
    finite=True,
)
def kernel(log_q, p, reduction):
    return LigerKLDivLossFunction.apply(log_q.clone(), p.clone(), reduction, False, *EPS)
