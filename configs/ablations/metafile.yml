# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ Ablations
  README: configs/ablations/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: vmamba-raster_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vmamba-raster_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - The same, at a state of 6
- Name: vmamba-hilbert_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vmamba-hilbert_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, VMamba + curve; VIII, Fractal Only; IX, No FHSC
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 82.7
      Top 1 Accuracy at 384 (reported): 82.8
      Top 1 Accuracy at 640 (reported): 80.6
      Top 1 Accuracy at 1024 (reported): 72.3
- Name: vmamba-hilbert-fhsc_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vmamba-hilbert-fhsc_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, + FHSC; IX, Hilbert-recursive edges; IX, No FA-RoPE
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 83.1
      Top 1 Accuracy at 384 (reported): 83.7
      Top 1 Accuracy at 640 (reported): 82.2
      Top 1 Accuracy at 1024 (reported): 76.9
- Name: vim-raster_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vim-raster_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, ViM
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 76.1
      Top 1 Accuracy at 384 (reported): 70.4
      Top 1 Accuracy at 640 (reported): 51.4
      Top 1 Accuracy at 1024 (reported): 16.1
- Name: vim-hilbert_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vim-hilbert_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, ViM + curve
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 77.9
      Top 1 Accuracy at 384 (reported): 75.2
      Top 1 Accuracy at 640 (reported): 62.3
      Top 1 Accuracy at 1024 (reported): 39.7
- Name: vim-hilbert-fhsc_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vim-hilbert-fhsc_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, ViM + FHSC
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 78.3
      Top 1 Accuracy at 384 (reported): 75.9
      Top 1 Accuracy at 640 (reported): 64.1
      Top 1 Accuracy at 1024 (reported): 42.1
- Name: vim-hilbert-fhsc-rope_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vim-hilbert-fhsc-rope_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VII, ViM + FA-RoPE
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 78.5
      Top 1 Accuracy at 384 (reported): 76.2
      Top 1 Accuracy at 640 (reported): 64.7
      Top 1 Accuracy at 1024 (reported): 43.8
- Name: curve-coil_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/curve-coil_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VIII, Coil
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 82.9
      Top 1 Accuracy at 384 (reported): 84.4
      Top 1 Accuracy at 640 (reported): 82.8
      Top 1 Accuracy at 1024 (reported): 78.5
- Name: curve-meurthe_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/curve-meurthe_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VIII, Meurthe
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 83.1
      Top 1 Accuracy at 384 (reported): 84.0
      Top 1 Accuracy at 640 (reported): 82.6
      Top 1 Accuracy at 1024 (reported): 78.6
- Name: vmamba-raster-multiscale_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/vmamba-raster-multiscale_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - VIII, MS-Train
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 82.7
      Top 1 Accuracy at 384 (reported): 82.8
      Top 1 Accuracy at 640 (reported): 79.5
      Top 1 Accuracy at 1024 (reported): 62.4
- Name: edges-random_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/edges-random_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - IX, Random edges
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 384 (reported): 82.9
      Top 1 Accuracy at 640 (reported): 81.0
      Top 1 Accuracy at 1024 (reported): 72.5
- Name: edges-uniform_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/edges-uniform_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - IX, Uniform edges
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 384 (reported): 83.2
      Top 1 Accuracy at 640 (reported): 81.4
      Top 1 Accuracy at 1024 (reported): 73.2
- Name: rope-1d_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/rope-1d_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - IX, 1D RoPE
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 384 (reported): 83.8
      Top 1 Accuracy at 640 (reported): 82.5
      Top 1 Accuracy at 1024 (reported): 77.4
- Name: rope-2d_8xb128_in1k
  In Collection: FractalMamba++ Ablations
  Config: configs/ablations/rope-2d_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - IX, 2D RoPE
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 384 (reported): 84.0
      Top 1 Accuracy at 640 (reported): 82.8
      Top 1 Accuracy at 1024 (reported): 78.7
