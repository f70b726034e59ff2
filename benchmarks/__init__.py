"""GPU benchmarks, which ``make gpu-check`` runs. They need only PyTorch and torchvision."""
