"""hls4ml's API, on trijet: `import trijet.hls4ml as hls4ml`. docs/hls4ml.md is the guide."""

from trijet.hls4ml import backends, converters, model, report, utils

__version__ = "1.3.0"  # of the API that this follows
version_tuple = (1, 3, 0)

__all__ = ["__version__", "backends", "converters", "model", "report", "utils", "version_tuple"]
