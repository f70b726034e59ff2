# Adds the classifiers of the paper's appendix, except VMamba v0, which has other blocks than ours.
_base_ = "paper-models.py"

models = [
    *_base_.models,
    *[f"timm:deit_{size}_patch16_224.fb_in1k" for size in ("tiny", "small", "base")],
    *[f"timm:{name}.tv_in1k" for name in ("vgg16_bn", "vgg19_bn", "densenet121", "densenet161")],
]
