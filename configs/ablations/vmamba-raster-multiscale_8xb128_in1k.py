# Table VIII, MS-Train: each batch is cropped at 512 and resized to one of three sizes.
_base_ = "vmamba-raster_8xb128_in1k.py"

data_preprocessor = dict(type="mmfractal.MultiScalePreprocessor", sizes=(224, 384, 512))
train_pipeline = _base_.train_pipeline
train_pipeline[1].scale = 512
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
model = dict(backbone=dict(with_cp=True))  # 128 images of 512 pixels hold five times the tokens
