site_name: mmfractal
site_dir: build/site
use_directory_urls: false  # so that the site also opens from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/site_hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            merge_init_into_class: true
            docstring_options: {warnings: false}  # a docstring names only what needs saying
            filters: ["!^_"]

nav:
  - Start:
      - README.md
      - docs/installation.md
      - docs/README.md
  - Tutorials:
      - docs/tutorials/classify.md
      - docs/tutorials/detect.md
      - docs/tutorials/change.md
      - docs/tutorials/reproduce.md
      - docs/tutorials/curve.md
      - docs/tutorials/mixer.md
  - How-to:
      - Data:
          - docs/data.md
          - docs/classification_data.md
          - docs/detection_data.md
          - docs/segmentation_data.md
      - Training:
          - docs/recipes.md
          - docs/training.md
          - docs/resuming.md
          - docs/distributed.md
          - docs/results.md
          - docs/distillation.md
          - docs/gpu.md
      - Remote sensing:
          - docs/change_detection.md
          - docs/scene_training.md
          - docs/scene_labels.md
          - docs/scene_prediction.md
      - Using a model:
          - docs/prediction.md
          - docs/pretrained.md
          - docs/weights.md
          - docs/backbone.md
          - docs/deployment.md
          - docs/publishing.md
      - Studying a model:
          - docs/analysis.md
          - docs/robustness.md
          - docs/saliency.md
  - Reference:
      - docs/commands.md
      - docs/api.md
      - docs/terms.md
      - docs/checkpoints.md
      - docs/scenes.md
      - docs/runner.md
      - docs/scan.md
      - docs/change_models.md
      - docs/openmmlab.md
      - Configs:
          - configs/ablations/README.md
          - configs/ade20k/README.md
          - configs/change_benchmarks/README.md
          - configs/coco/README.md
          - configs/hrsod/README.md
          - configs/imagenet/README.md
          - configs/levir_cd/README.md
          - configs/levir_cd_plus/README.md
          - configs/robustness/README.md
  - Background:
      - docs/method.md
      - docs/design.md
      - docs/replication.md
      - docs/reproducing.md
      - docs/robustness_paper.md
      - docs/performance.md
      - docs/fusion.md
      - docs/cuda_kernels.md
      - CONTRIBUTING.md
      - CHANGELOG.md
