# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ HRSOD
  README: configs/hrsod/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: pgnet_swin-tiny_8xb2-32e_duts
  In Collection: FractalMamba++ HRSOD
  Config: configs/hrsod/pgnet_swin-tiny_8xb2-32e_duts.py
  Metadata:
    Paper Rows:
    - X, Swin-T
  Results:
  - Task: Salient Object Detection
    Dataset: HRSOD
    Metrics:
      maxF (reported): 0.931
      BDE (reported): 46.92
- Name: pgnet_fractalmamba-tiny_8xb2-32e_duts
  In Collection: FractalMamba++ HRSOD
  Config: configs/hrsod/pgnet_fractalmamba-tiny_8xb2-32e_duts.py
  Metadata:
    Paper Rows:
    - X, FractalMamba++
  Results:
  - Task: Salient Object Detection
    Dataset: HRSOD
    Metrics:
      maxF (reported): 0.95
      BDE (reported): 44.72
- Name: pgnet_swin-tiny_8xb2-32e_hrsod
  In Collection: FractalMamba++ HRSOD
  Config: configs/hrsod/pgnet_swin-tiny_8xb2-32e_hrsod.py
- Name: pgnet_fractalmamba-tiny_8xb2-32e_hrsod
  In Collection: FractalMamba++ HRSOD
  Config: configs/hrsod/pgnet_fractalmamba-tiny_8xb2-32e_hrsod.py
