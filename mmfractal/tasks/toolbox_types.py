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

CLASSIFICATION = """
    CenterCrop ClsBatchNormNeck ClsDataPreprocessor ClsHead ConformerHead CSRAClsHead CutMix
    DeiTClsHead EfficientFormerClsHead EfficientNetCenterCrop GeneralizedMeanPooling
    GlobalAveragePooling HRFuseScales ImageClassifier LeViTClsHead LinearClsHead LinearNeck Mixup
    MultiLabelClsHead MultiLabelLinearClsHead NonLinearNeck PackInputs ResizeEdge ResizeMix
    StackedLinearClsHead VigClsHead VisionTransformerClsHead
"""

DETECTION = """
    AnchorFreeHead AnchorGenerator AnchorHead ApproxMaxIoUAssigner ATSS ATSSAssigner ATSSHead
    AutoAssign AutoAssignHead BatchFixedSizePad BatchResize BatchSyncRandomResize BBoxHead
    BBoxL1Cost BboxOverlaps2D BFP BinaryFocalLossCost BoxInst BoxInstBboxHead
    BoxInstDataPreprocessor BoxInstMaskHead BucketingBBoxCoder CascadeRCNN CascadeRoIHead
    CascadeRPNHead CenterNet CenterNetHead CenterNetUpdateHead CenterRegionAssigner CentripetalHead
    ChannelMapper ClassificationCost CoarseMaskHead CombinedSampler CondInst CondInstBboxHead
    CondInstMaskHead ConditionalDETR ConditionalDETRHead ConvFCBBoxHead CornerHead CornerNet
    CrossEntropyLossCost CrowdDet CSPNeXtPAFPN CTResNetNeck DABDETR DABDETRHead DDOD DDODHead
    DDQDETR DDQDETRHead DecoupledSOLOHead DecoupledSOLOLightHead DeformableDETR DeformableDETRHead
    DeformRoIPoolPack DeltaXYWHBBoxCoder DetDataPreprocessor DETR DETRHead DiceCost DIIHead
    DilatedEncoder DINO DINOHead DistancePointBBoxCoder DoubleConvFCBBoxHead DoubleHeadRoIHead
    DyHead DynamicConv DynamicMaskHead DynamicRoIHead DynamicSoftLabelAssigner EmbeddingRPNHead
    FasterRCNN FCNMaskHead FCOS FCOSHead FeatureRelayHead FixScaleResize FixShapeResize
    FocalLossCost FOVEA FoveaHead FPG FPN FPN_CARAFE FPN_DropBlock FreeAnchorRetinaHead FSAF
    FSAFHead FusedSemanticHead GARetinaHead GARPNHead GenericRoIExtractor GFL GFLHead
    GlobalContextHead GridAssigner GridHead GridRCNN GridRoIHead GuidedAnchorHead
    HeuristicFusionHead HRFPN HTCMaskHead HungarianAssigner HybridTaskCascade
    HybridTaskCascadeRoIHead InstanceBalancedPosSampler IoUBalancedNegSampler IoUCost
    LearnedPositionalEncoding LegacyAnchorGenerator LegacyDeltaXYWHBBoxCoder
    LegacySSDAnchorGenerator LoadPanopticAnnotations Mask2Former Mask2FormerHead MaskFormer
    MaskFormerFusionHead MaskFormerHead MaskIoUHead MaskPointHead MaskPseudoSampler MaskRCNN
    MaskScoringRCNN MaskScoringRoIHead MaxIoUAssigner MlvlPointGenerator ModulatedDeformRoIPoolPack
    MSDeformAttnPixelDecoder MultiBranchDataPreprocessor MultiInsRandomSampler MultiInstanceAssigner
    MultiInstanceBBoxHead MultiInstanceRoIHead NASFCOS NASFCOS_FPN NASFCOSHead NASFPN nms
    NormedConv2d NormedLinear OHEMSampler PAA PAAHead PackDetInputs PAFPN PanopticFPN
    PanopticFPNHead PISARetinaHead PISARoIHead PISASSDHead PixelDecoder PointAssigner PointGenerator
    PointRend PointRendRoIHead PseudoBBoxCoder PseudoSampler QueryInst RandomCenterCropPad
    RandomSampler RegionAssigner RepPointsDetector RepPointsHead ResLayer
    RetinaHead RetinaNet RetinaSepBNHead RFP RoIAlign RoIPool RPN RPNHead RTMDet RTMDetHead
    RTMDetInsHead RTMDetInsSepBNHead RTMDetSepBNHead SABLHead SABLRetinaHead SCNet SCNetBBoxHead
    SCNetMaskHead SCNetRoIHead SCNetSemanticHead ScoreHLRSampler SemiBaseDetector Shared2FCBBoxHead
    Shared4Conv1FCBBoxHead SimOTAAssigner SimpleRoIAlign SinePositionalEncoding SingleRoIExtractor
    SingleStageDetector SingleStageInstanceSegmentor soft_nms SoftTeacher SOLO SOLOHead SOLOv2
    SOLOV2Head SparseRCNN SparseRoIHead SSDAnchorGenerator SSDHead SSDNeck SSH StageCascadeRPNHead
    StandardRoIHead TaskAlignedAssigner TBLRBBoxCoder TOOD TOODHead TopkHungarianAssigner
    TransformerEncoderPixelDecoder TridentFasterRCNN TridentRoIHead TwoStageDetector
    TwoStagePanopticSegmentor UniformAssigner VFNet VFNetHead YOLACT YOLACTHead YOLACTProtonet
    YOLOAnchorGenerator YOLOBBoxCoder YOLOF YOLOFHead YOLOV3 YOLOV3Head YOLOV3Neck YOLOX YOLOXHead
    YOLOXPAFPN conv dilation interpolation_conv last_conv offset
"""

SEGMENTATION = """
    ANNHead APCHead ASPPHead CascadeEncoderDecoder CCHead ClassificationCost CrossEntropyLossCost
    DAHead DDRHead DepthwiseSeparableASPPHead DepthwiseSeparableFCNHead DiceCost DMHead DNLHead
    DPTHead EMAHead EncHead EncoderDecoder FCNHead Feature2Pyramid FPN FPNHead GCHead
    HungarianAssigner ICNeck ISAHead IterativeDecodeHead JPU KernelUpdateHead KernelUpdator
    LightHamHead LRASPPHead Mask2FormerHead MaskFormerHead MLANeck MultiLevelNeck NLHead OCRHead
    OHEMPixelSampler PackSegInputs PIDHead PointHead PSAHead PSPHead ResizeToMultiple
    SegDataPreProcessor SegformerHead SegmenterMaskTransformerHead SETRMLAHead SETRUPHead STDCHead
    UPerHead
"""
