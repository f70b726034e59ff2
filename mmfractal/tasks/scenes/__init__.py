"""Windows and tiles of large rasters, of one date or two."""

from mmfractal.registry import register_lazily

register_lazily(
    __name__,
    preprocessor="ScenePreprocessor",
    transforms="LoadWindow RandomQuarterTurn",
)
