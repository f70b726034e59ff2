# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ ADE20K
  README: configs/ade20k/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512
  In Collection: FractalMamba++ ADE20K
  Config: configs/ade20k/upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512.py
  Metadata:
    Paper Rows:
    - V, Tiny
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU (reported): 49.3
      multi-scale mIoU (reported): 50.1
- Name: upernet_fractalmamba-micro_8xb2-160k_ade20k-512x512
  In Collection: FractalMamba++ ADE20K
  Config: configs/ade20k/upernet_fractalmamba-micro_8xb2-160k_ade20k-512x512.py
  Metadata:
    Paper Rows:
    - V, Micro
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU (reported): 46.1
      multi-scale mIoU (reported): 46.6
- Name: upernet_fractalmamba-nano_8xb2-160k_ade20k-512x512
  In Collection: FractalMamba++ ADE20K
  Config: configs/ade20k/upernet_fractalmamba-nano_8xb2-160k_ade20k-512x512.py
  Metadata:
    Paper Rows:
    - V, Nano
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU (reported): 44.9
      multi-scale mIoU (reported): 45.5
- Name: upernet_fractalmamba-small_8xb2-160k_ade20k-512x512
  In Collection: FractalMamba++ ADE20K
  Config: configs/ade20k/upernet_fractalmamba-small_8xb2-160k_ade20k-512x512.py
  Metadata:
    Origin: This project, not the paper
- Name: upernet_fractalmamba-base_8xb2-160k_ade20k-512x512
  In Collection: FractalMamba++ ADE20K
  Config: configs/ade20k/upernet_fractalmamba-base_8xb2-160k_ade20k-512x512.py
  Metadata:
    Origin: This project, not the paper
