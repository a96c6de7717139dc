"""The models that Strop is measured and checked on. Only `networks` and `torch_export` need PyTorch."""
