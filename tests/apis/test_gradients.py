import torch

from mmfractal.apis import load_model
from mmfractal.checkpoints import write_checkpoint

from ..commands import open_checkpoint


def test_grad_cam_reaches_the_stages_that_were_frozen_in_training(classifier, tmp_path):
    checkpoint = open_checkpoint(classifier.checkpoint)
    checkpoint["config"]["model"]["backbone"]["frozen_stages"] = 3
    write_checkpoint(checkpoint, tmp_path / "frozen.pth")
    model, seen = load_model(tmp_path / "frozen.pth"), []
    with model.backbone.out_norms["3"].register_forward_hook(lambda _, __, y: seen.append(y)):
        logits = model(torch.randn(1, 3, 64, 64))
    (gradient,) = torch.autograd.grad(logits[0, 1], seen)
    torch.testing.assert_close(gradient.sum((0, 1, 2)), model.head.fc.weight[1])
