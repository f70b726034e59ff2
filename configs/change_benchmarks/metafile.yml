# The paper reports none of these, and none has been trained with this project.
Collections:
- Name: FractalMamba++ change benchmarks
  README: configs/change_benchmarks/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: fractalmamba-tiny_8xb2-20k_cdd-256x256
  In Collection: FractalMamba++ change benchmarks
  Config: configs/change_benchmarks/fractalmamba-tiny_8xb2-20k_cdd-256x256.py
  Metadata:
    Paper Rows:
    - Not in the paper
- Name: fractalmamba-tiny_8xb2-20k_s2looking-256x256
  In Collection: FractalMamba++ change benchmarks
  Config: configs/change_benchmarks/fractalmamba-tiny_8xb2-20k_s2looking-256x256.py
  Metadata:
    Paper Rows:
    - Not in the paper
- Name: fractalmamba-tiny_8xb2-20k_sysu-cd-256x256
  In Collection: FractalMamba++ change benchmarks
  Config: configs/change_benchmarks/fractalmamba-tiny_8xb2-20k_sysu-cd-256x256.py
  Metadata:
    Paper Rows:
    - Not in the paper
- Name: fractalmamba-tiny_8xb2-20k_whu-cd-256x256
  In Collection: FractalMamba++ change benchmarks
  Config: configs/change_benchmarks/fractalmamba-tiny_8xb2-20k_whu-cd-256x256.py
  Metadata:
    Paper Rows:
    - Not in the paper
- Name: fractalmamba_oscd
  In Collection: FractalMamba++ change benchmarks
  Config: configs/change_benchmarks/fractalmamba_oscd.py
  Metadata:
    Paper Rows:
    - Not in the paper
