# Table X's baseline. PGNet's own release uses Swin-B: embed_dims=128, depths=(2, 2, 18) and
# num_heads=(4, 8, 16).
_base_ = "pgnet_fractalmamba-tiny_8xb2-32e_duts.py"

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
