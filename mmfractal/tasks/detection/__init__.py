"""A box, and perhaps a mask, for each object."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    dataset="CocoDataset ObjectDataset",
    metric="CocoMetric",
)
