"""Speed and memory beside ConvNeXt-T and Swin-T. Nothing here imports OpenMMLab."""
