# The paper's whole protocol: mmfractal robustness MODEL... --protocol configs/robustness/paper.py
# The shifted sets join when --shift names their folders. Dense models take the corruptions only.
tests = [
    *("scanline", "drop", "salient", "nonsalient", "shuffle", "corruptions"),
    *("fgsm", "pgd", "mifgsm", "transfer", "lowpass", "highpass", "allpass"),
]
drop_patches = (56, 28, 16, 8, 4, 1)
drop_shares = [tenths / 10 for tenths in range(10)]
drop_runs = 3
shuffle_runs = 3
scanline_patches = (16, 8, 4, 2)
scanline_intensities = [tenths / 10 for tenths in range(11)]
scanline_runs = 2
saliency_shares = [tenths / 10 for tenths in range(11)]
frequency_epsilons = (1, 2, 4, 8, 12, 16)
