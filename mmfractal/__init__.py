"""FractalMamba++ for OpenMMLab. Importing this module loads neither PyTorch nor a toolbox."""

__version__ = "0.3.0"
