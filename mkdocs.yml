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
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 4}}]
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            heading_level: 3
            merge_init_into_class: true
            docstring_options: {warnings: false}  # a docstring names only what needs saying
            filters: ["!^_"]

nav:
  - Start:
      - README.md
      - docs/installation.md
      - docs/tutorials/photos.md
      - docs/tutorials/scenes.md
  - Data:
      - docs/data.md
      - docs/boxes_and_masks.md
      - docs/scenes.md
  - Models:
      - docs/training.md
      - docs/prediction.md
      - docs/weights.md
      - docs/backbone.md
      - docs/openmmlab.md
  - Research:
      - docs/method.md
      - docs/analysis.md
      - docs/reproducing.md
      - docs/measurements.md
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
  - Reference:
      - docs/reference.md
      - docs/scan.md
      - CHANGELOG.md
  - Contributing:
      - CONTRIBUTING.md
      - kernels/README.md
      - tests/gpu/README.md
