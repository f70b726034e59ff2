"""One class for each image."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    folder="ImageFolder",
    multi_scale="MultiScalePreprocessor",
    trades="TradesClassifier AttackedAccuracy",
)
