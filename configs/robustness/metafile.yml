Collections:
- Name: FractalMamba++ TRADES
  README: configs/robustness/README.md
  Paper:
    Title: Towards Evaluating the Robustness of Visual State Space Models
Models:
- Name: trades_fractalmamba-tiny_8xb128_cifar10
  In Collection: FractalMamba++ TRADES
  Config: configs/robustness/trades_fractalmamba-tiny_8xb128_cifar10.py
- Name: trades_fractalmamba-tiny_8xb64_imagenette
  In Collection: FractalMamba++ TRADES
  Config: configs/robustness/trades_fractalmamba-tiny_8xb64_imagenette.py
