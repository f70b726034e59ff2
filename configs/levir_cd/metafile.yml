# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ LEVIR-CD
  README: configs/levir_cd/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: fractalmamba-tiny_8xb2-20k_levir-cd-256x256
  In Collection: FractalMamba++ LEVIR-CD
  Config: configs/levir_cd/fractalmamba-tiny_8xb2-20k_levir-cd-256x256.py
  Metadata:
    Paper Rows:
    - Not in the paper
