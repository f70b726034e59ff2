# Every config inherits this, beside its toolbox's default_runtime.py.
custom_imports = dict(imports=["mmfractal.models"], allow_failed_imports=False)
runner_type = "mmfractal.Runner"
