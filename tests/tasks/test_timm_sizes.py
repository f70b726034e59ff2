"""timm's models that take only some sizes of image."""

import pytest
import torch
import torch.nn.functional as F

from mmfractal.errors import UserError
from mmfractal.models.timm_backbone import TimmBackbone


def test_a_model_with_windows_gives_maps_of_any_image():
    backbone = TimmBackbone("sam2_hiera_tiny", out_indices=(0, 1, 2, 3)).eval()
    images = torch.randn(1, 3, 50, 70)
    with torch.no_grad():
        maps, whole = backbone(images), backbone.model(F.pad(images, (0, 26, 0, 14)))
    assert [level.shape[2:] for level in maps] == [(13, 18), (7, 9), (4, 5), (2, 3)]
    torch.testing.assert_close(maps[0], whole[0][..., :13, :18], atol=1e-4, rtol=1e-4)


def test_a_classifier_of_one_size_names_it():
    with pytest.raises(UserError, match=r"halonet26t fails on images of 96x96.*recipe\.size=256"):
        TimmBackbone("halonet26t", img_size=(96, 96))(torch.zeros(2, 3, 96, 96))
