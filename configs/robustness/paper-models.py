# The whole protocol, with the classifiers of the paper's main tables. It names no timm tags, so
# these are the ones that fit its clean accuracies. Its ResNet-50 is probably another checkpoint.
_base_ = "paper.py"

sizes = ("tiny", "small", "base")
models = [
    "timm:resnet50.a1_in1k",
    *[f"timm:convnext_{size}.fb_in1k" for size in sizes],
    *[f"timm:vit_{size}_patch16_224.augreg_in21k_ft_in1k" for size in sizes],
    *[f"timm:swin_{size}_patch4_window7_224.ms_in1k" for size in sizes],
    *("vmamba-tiny-r2", "vmamba-small", "vmamba-base"),
]
del sizes
