"""How much each pixel belongs to the object that draws the eye."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    dataset="SaliencyDataset LoadSaliencyMask RandomTrim",
    metric="SaliencyMetric",
    pgnet="PGNet",
)
