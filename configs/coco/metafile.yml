# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ COCO
  README: configs/coco/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py
  Metadata:
    Paper Rows:
    - IV, Tiny, 1×
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      box AP (reported): 48.1
      mask AP (reported): 43.4
- Name: mask-rcnn_fractalmamba-tiny_fpn_8xb2-ms-3x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-ms-3x_coco.py
  Metadata:
    Paper Rows:
    - IV, Tiny, 3×
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      box AP (reported): 49.8
      mask AP (reported): 44.5
- Name: mask-rcnn_fractalmamba-micro_fpn_8xb2-1x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-micro_fpn_8xb2-1x_coco.py
  Metadata:
    Paper Rows:
    - IV, Micro, 1×
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      box AP (reported): 44.4
      mask AP (reported): 40.5
- Name: mask-rcnn_fractalmamba-micro_fpn_8xb2-ms-3x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-micro_fpn_8xb2-ms-3x_coco.py
  Metadata:
    Paper Rows:
    - IV, Micro, 3×
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      box AP (reported): 47.2
      mask AP (reported): 42.5
- Name: mask-rcnn_fractalmamba-small_fpn_8xb2-1x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-small_fpn_8xb2-1x_coco.py
  Metadata:
    Origin: This project, not the paper
- Name: mask-rcnn_fractalmamba-small_fpn_8xb2-ms-3x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-small_fpn_8xb2-ms-3x_coco.py
  Metadata:
    Origin: This project, not the paper
- Name: mask-rcnn_fractalmamba-base_fpn_8xb2-1x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-base_fpn_8xb2-1x_coco.py
  Metadata:
    Origin: This project, not the paper
- Name: mask-rcnn_fractalmamba-base_fpn_8xb2-ms-3x_coco
  In Collection: FractalMamba++ COCO
  Config: configs/coco/mask-rcnn_fractalmamba-base_fpn_8xb2-ms-3x_coco.py
  Metadata:
    Origin: This project, not the paper
