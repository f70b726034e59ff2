"""FractalMamba++ for OpenMMLab. Importing this module loads neither PyTorch nor a toolbox."""

from .utils.moved import serve_former_modules

__version__ = "0.2.0"

serve_former_modules()
