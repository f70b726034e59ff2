"""The toolboxes' types that a checkpoint's own config may name.

No option of theirs leads to ``eval``, an import, a file or a host, other than those that
apis/stored_config.py drops or checks. A name stands for its class in every toolbox, so all of those
must be harmless. tests/apis/test_stored_config.py checks that against their source.

Left out on purpose:

- Wrappers of timm, Hugging Face and Detectron2, and models with a text encoder, such as GLIP,
  Grounding DINO, SAN and VPD. They download weights.
- Distillation (LAD, LD), which runs its teacher's config file.
- Trackers, retrievers and ``ArcFaceClsHead``, which evaluate a string or open a file.
- ``RandomResize`` and ``ResizeShortestEdge``, which build their ``resize_type``.
"""

LAYERS = """
    BaseTransformerLayer bilinear BN BN1d BN2d carafe ContextBlock Conv Conv1d Conv2d
    Conv2dAdaptivePadding ConvAWS ConvModule ConvWS DCN DCNv2 deconv DropBlock Dropout DropPath ELU
    FFN FrozenBN GELU GeneralizedAttention GN GRN HSigmoid HSwish IN LeakyReLU Linear LN LN2d
    MMSyncBN MultiheadAttention MultiScaleDeformableAttention nearest NonLocal2d pixel_shuffle PReLU
    QuickGELU ReLU ReLU6 SAC Sigmoid SiLU Swish SyncBN Tanh
"""

LOSSES = """
    AssociativeEmbeddingLoss AsymmetricLoss BalancedL1Loss BoundaryLoss BoundedIoULoss CIoULoss
    CrossEntropyCustomLoss CrossEntropyLoss DiceLoss DIoULoss DistributionFocalLoss EIoULoss
    EQLV2Loss FocalCustomLoss FocalLoss GaussianFocalLoss GHMC GHMR GIoULoss HuasdorffDisstanceLoss
    IoULoss KLDivLoss KnowledgeDistillationKLDivLoss L1Loss L2Loss LabelSmoothLoss LovaszLoss
    MarginL2Loss MSELoss MultiPosCrossEntropyLoss OhemCrossEntropy QualityFocalLoss SeesawLoss
    SIoULoss SmoothL1Loss TripletLoss TverskyLoss VarifocalLoss
"""

BACKBONES = """
    AlexNet BEiT BEiTViT BiSeNetV1 BiSeNetV2 CGNet Conformer ConvMixer ConvNeXt CSPDarknet
    CSPDarkNet CSPNeXt CSPResNet CSPResNeXt Darknet DaViT DDRNet DeconvModule DeiT3 DenseNet
    DetectoRS_ResNet DetectoRS_ResNeXt DistilledVisionTransformer EdgeNeXt EfficientFormer
    EfficientNet EfficientNetV2 ERFNet FastSCNN HiViT HorNet HourglassNet HRNet ICNet InceptionV3
    InterpConv LeNet5 LeViT MAE MixMIMTransformer MixVisionTransformer MlpMixer MobileNetV2
    MobileNetV3 MobileOne MobileViT MSCAN MViT PCPVT PIDNet PoolFormer PyramidVig
    PyramidVisionTransformer PyramidVisionTransformerV2 RegNet RepLKNet RepMLPNet RepVGG Res2Net
    ResNeSt ResNet ResNet_CIFAR ResNetV1c ResNetV1d ResNeXt RevVisionTransformer RIFormer SEResNet
    SEResNeXt ShuffleNetV1 ShuffleNetV2 SSDVGG STDCContextPathNet STDCNet SVT SwinTransformer
    SwinTransformerV2 T2T_ViT TinyViT TNT TridentResNet UNet VAN VGG Vig VisionTransformer ViTEVA02
    ViTSAM XCiT
"""
