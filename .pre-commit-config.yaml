# pre-commit install --hook-type pre-commit --hook-type pre-push
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        pass_filenames: false
        types: [python]
        stages: [pre-commit]
      - id: test
        name: ruff, mypy and pytest
        entry: make test
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-push]
