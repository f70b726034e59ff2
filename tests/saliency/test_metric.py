import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import fbeta_score

from mmfractal.tasks.saliency.metric import SaliencyMetric, boundary_displacement


def test_max_f_is_the_best_threshold_of_scikit_learns_mean_f():
    random = np.random.default_rng(0)
    truths = [random.random((9, 7 + index)) < share for index, share in enumerate((0.3, 0.6, 0))]
    maps = [(random.integers(0, 180, t.shape) + 75 * t).astype(np.uint8) for t in truths]
    metric = SaliencyMetric()
    for saliency, truth in zip(maps, truths, strict=True):
        logits, mask = torch.logit(torch.tensor(saliency / 255)), torch.tensor(truth).long()
        metric.process(
            None, [{"seg_logits": {"data": logits[None]}, "gt_sem_seg": {"data": mask[None]}}]
        )

    def mean_f(threshold):
        pairs = zip(truths, maps, strict=True)
        options = {"beta": 0.3**0.5, "zero_division": 0}
        return np.mean(
            [fbeta_score(t.ravel(), m.ravel() >= threshold, **options) for t, m in pairs]
        )

    assert metric.evaluate(3)["saliency/maxF"] == pytest.approx(max(map(mean_f, range(256))))


def left_of(column):
    return np.broadcast_to(np.arange(40) < column, (30, 40))


def test_the_displacement_of_a_straight_edge():
    """A boundary is two pixels wide, so a shift of 7 gives distances of 6 and 7."""
    assert boundary_displacement(left_of(10), left_of(10)) == 0
    assert boundary_displacement(left_of(10), left_of(17)) == 6.5
    assert boundary_displacement(left_of(10).T, left_of(17).T) == 6.5


def test_the_displacement_of_concentric_discs_is_near_their_radii_apart():
    radius = np.hypot(*np.mgrid[-100:101, -100:101])
    discs = radius < 50, radius < 80
    distances = cdist(*(np.argwhere(np.hypot(*np.gradient(1.0 * disc))) for disc in discs))
    expected = (distances.min(0).mean() + distances.min(1).mean()) / 2
    assert 29 < expected < 30  # each boundary reaches up to a pixel towards the other
    assert boundary_displacement(*discs) == pytest.approx(expected)


@pytest.mark.parametrize("constant", [False, True])
def test_a_constant_mask_has_the_border_as_its_boundary(constant):
    border = [(r, c) for r in range(30) for c in range(40) if r in (0, 29) or c in (0, 39)]
    distances = cdist(border, [(r, c) for r in range(30) for c in (9, 10)])
    expected = (distances.min(0).mean() + distances.min(1).mean()) / 2
    assert boundary_displacement(np.full((30, 40), constant), left_of(10)) == pytest.approx(
        expected
    )
