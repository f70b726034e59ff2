"""What changed between two dates of one place."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    dataset="ChangeDataset",
    decoder="ChangeDecoder",
    detector="SiameseSegmentor PairPreprocessor",
    hook="ChangeVisualizationHook",
    loss="ChangeLoss",
    metric="ChangeMetric",
    scene_dataset="ChangeScenes OSCD",
    transforms="LoadPair JitterDates PackPair",
)
