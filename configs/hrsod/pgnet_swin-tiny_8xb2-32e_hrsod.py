# Table X's baseline, trained on HRSOD alone.
_base_ = "pgnet_fractalmamba-tiny_8xb2-32e_hrsod.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinTransformer",
        embed_dims=96,
        depths=(2, 2, 6),
        num_heads=(3, 6, 12),
        strides=(4, 2, 2),
        out_indices=(2,),
        drop_path_rate=0.2,
    )
)
