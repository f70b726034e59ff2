"""The segment recipe's loss."""

import pytest
import torch
import torch.nn.functional as F

from mmfractal.tasks.segmentation.loss import BalancedCrossEntropy


@pytest.mark.parametrize(("balance", "weights"), [(0, (1, 1)), (0.5, (1, 3)), (1, (1, 9))])
def test_a_class_weighs_by_its_rarity_in_the_batch(balance, weights):
    logits = torch.randn(1, 2, 1, 12, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[[0] * 9 + [1, 255, 255]]])
    expected = F.cross_entropy(logits, labels, torch.tensor(weights).float(), ignore_index=255)
    loss = BalancedCrossEntropy(balance, avg_non_ignore=True)
    torch.testing.assert_close(loss(logits, labels), expected)
    assert loss(logits, torch.full_like(labels, 255)) == 0
