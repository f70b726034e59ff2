# Every figure is reported by the paper, not measured with this project.
Collections:
- Name: FractalMamba++ ImageNet
  README: configs/imagenet/README.md
  Paper:
    Title: 'FractalMamba++: Scaling Vision Mamba Across Resolutions via Hilbert Fractal Geometry'
Models:
- Name: fractalmamba-tiny_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/fractalmamba-tiny_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - II, Tiny
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 83.1
      Top 1 Accuracy at 256 (reported): 83.5
      Top 1 Accuracy at 384 (reported): 84.3
      Top 1 Accuracy at 512 (reported): 83.9
      Top 1 Accuracy at 640 (reported): 83.0
      Top 1 Accuracy at 768 (reported): 81.9
      Top 1 Accuracy at 1024 (reported): 79.0
      Top 1 Accuracy at 1280 (reported): 74.6
      Top 1 Accuracy at 1408 (reported): 71.8
      Top 1 Accuracy at 1536 (reported): 67.9
- Name: fractalmamba-micro_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/fractalmamba-micro_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - II, Micro
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 79.6
      Top 1 Accuracy at 256 (reported): 80.6
      Top 1 Accuracy at 384 (reported): 82.2
      Top 1 Accuracy at 512 (reported): 81.4
      Top 1 Accuracy at 640 (reported): 80.1
      Top 1 Accuracy at 768 (reported): 78.5
      Top 1 Accuracy at 1024 (reported): 73.6
      Top 1 Accuracy at 1280 (reported): 66.7
      Top 1 Accuracy at 1408 (reported): 62.3
      Top 1 Accuracy at 1536 (reported): 56.7
- Name: fractalmamba-nano_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/fractalmamba-nano_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - II, Nano
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 77.4
      Top 1 Accuracy at 256 (reported): 78.4
      Top 1 Accuracy at 384 (reported): 79.7
      Top 1 Accuracy at 512 (reported): 78.5
      Top 1 Accuracy at 640 (reported): 76.4
      Top 1 Accuracy at 768 (reported): 73.9
      Top 1 Accuracy at 1024 (reported): 66.8
      Top 1 Accuracy at 1280 (reported): 55.8
      Top 1 Accuracy at 1408 (reported): 48.7
      Top 1 Accuracy at 1536 (reported): 43.0
- Name: vmamba-tiny_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/vmamba-tiny_8xb128_in1k.py
  Metadata:
    Paper Rows:
    - II and VII, VMamba
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy at 224 (reported): 82.5
      Top 1 Accuracy at 256 (reported): 82.5
      Top 1 Accuracy at 384 (reported): 82.5
      Top 1 Accuracy at 512 (reported): 81.1
      Top 1 Accuracy at 640 (reported): 79.3
      Top 1 Accuracy at 768 (reported): 76.1
      Top 1 Accuracy at 1024 (reported): 62.3
      Top 1 Accuracy at 1280 (reported): 50.2
      Top 1 Accuracy at 1408 (reported): 45.1
      Top 1 Accuracy at 1536 (reported): 40.9
- Name: fractalmamba-small_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/fractalmamba-small_8xb128_in1k.py
  Metadata:
    Origin: This project, not the paper
- Name: fractalmamba-base_8xb128_in1k
  In Collection: FractalMamba++ ImageNet
  Config: configs/imagenet/fractalmamba-base_8xb128_in1k.py
  Metadata:
    Origin: This project, not the paper
