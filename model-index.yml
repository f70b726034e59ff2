Import:
  - configs/imagenet/metafile.yml
  - configs/coco/metafile.yml
  - configs/ade20k/metafile.yml
  - configs/levir_cd_plus/metafile.yml
  - configs/levir_cd/metafile.yml
  - configs/change_benchmarks/metafile.yml
  - configs/hrsod/metafile.yml
  - configs/ablations/metafile.yml
  - configs/robustness/metafile.yml
