# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ LEVIR-CD+
  README: configs/levir_cd_plus/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256_best-on-test
  In Collection: FractalMamba++ LEVIR-CD+
  Config: configs/levir_cd_plus/fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256_best-on-test.py
  Metadata:
    Paper Rows:
    - VI, by ChangeMamba's protocol
  Results:
  - Task: Change Detection
    Dataset: LEVIR-CD+
    Metrics:
      IoU (reported): 80.8
      Precision (reported): 90.3
      Recall (reported): 88.7
      Kappa (reported): 89.1
      F1 (reported): 90.4
- Name: fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256
  In Collection: FractalMamba++ LEVIR-CD+
  Config: configs/levir_cd_plus/fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256.py
  Metadata:
    Paper Rows:
    - The same, at the last checkpoint
- Name: fractalmamba-small_8xb2-20k_levir-cd-plus-256x256
  In Collection: FractalMamba++ LEVIR-CD+
  Config: configs/levir_cd_plus/fractalmamba-small_8xb2-20k_levir-cd-plus-256x256.py
  Metadata:
    Origin: This project, not the paper
- Name: fractalmamba-base_8xb2-20k_levir-cd-plus-256x256
  In Collection: FractalMamba++ LEVIR-CD+
  Config: configs/levir_cd_plus/fractalmamba-base_8xb2-20k_levir-cd-plus-256x256.py
  Metadata:
    Origin: This project, not the paper
