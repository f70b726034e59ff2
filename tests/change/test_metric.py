import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics

from mmfractal.tasks.change.metric import ChangeMetric, change_scores


def reference_scores(split, truths, predictions):
    """scikit-learn's, over the pixels of all masks together."""
    truth, predicted = (np.concatenate([m.ravel() for m in ms]) for ms in (truths, predictions))
    truth, predicted = truth[truth != 255], predicted[truth != 255]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, average="binary"
    )
    scores = {
        "IoU": metrics.jaccard_score(truth, predicted),
        "precision": precision,
        "recall": recall,
        "F1": f1,
        "kappa": metrics.cohen_kappa_score(truth, predicted),
    }
    return pytest.approx({f"{split}/{k}": 100 * v for k, v in scores.items()}, rel=1e-10)


def score(split, truths, predictions):
    metric = ChangeMetric()
    metric.dataset_meta = {"split": split}
    for masks in zip(truths, predictions, strict=True):
        truth, predicted = ({"data": torch.tensor(mask)[None].long()} for mask in masks)
        metric.process(None, [{"gt_sem_seg": truth, "pred_sem_seg": predicted}])
    return metric.evaluate(len(truths))


def test_ignored_pixels_and_unequal_sizes():
    random = np.random.default_rng(0)
    truths = [random.choice([0, 0, 1, 255], (side, 9)) for side in (3, 20, 7)]
    predictions = [(truth == 1) ^ (random.random(truth.shape) < 0.2) for truth in truths]
    assert score("val", truths, predictions) == reference_scores("val", truths, predictions)


def test_real_masks(shared):
    paths = sorted((shared / "data/LEVIR-CD-256/label").iterdir())
    truths = [np.asarray(Image.open(path)) // 255 for path in paths]
    predictions = [np.roll(truth, 5, 0) | np.roll(truth, 3, 1) for truth in truths]
    assert score("test", truths, predictions) == reference_scores("test", truths, predictions)


def test_no_change_scores_zero():
    assert set(change_scores(tn=9, fp=0, fn=0, tp=0).values()) == {0}


def test_counts_whose_products_pass_64_bits():
    assert change_scores(*(n * 10**10 for n in (90, 2, 3, 5))) == change_scores(90, 2, 3, 5)
