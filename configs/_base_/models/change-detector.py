model = dict(
    type="mmfractal.SiameseSegmentor",
    # ImageNet's, in RGB order.
    data_preprocessor=dict(
        type="mmfractal.PairPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
    ),
    backbone=dict(
        type="mmfractal.FractalMamba",
        arch="tiny",
        in_channels=3,
        out_indices=(0, 1, 2, 3),
        drop_path_rate=0.2,
    ),
    decode_head=dict(
        type="mmfractal.ChangeDecoder",
        in_channels=[96, 192, 384, 768],
        channels=128,
        drop_path_rate=0.1,
        norm_cfg=dict(type="SyncBN"),
        loss_decode=dict(type="mmfractal.ChangeLoss", lovasz_weight=0.75),
    ),
    test_cfg=dict(tile=1024),
)
