"""PyTorch definitions of the catalogue's models. Each builder takes a `Model` and returns a module to export."""
