"""A class for each pixel, of photos and of scenes."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    export="SegmentationExport",
    folder="SegmentationFolder ADE20K",
    hook="LandCoverVisualizationHook",
    loss="BalancedCrossEntropy",
    scene_dataset="LandCoverScenes",
)
