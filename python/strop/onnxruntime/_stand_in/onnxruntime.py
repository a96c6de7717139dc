"""What `import onnxruntime` finds under `python -m strop.onnxruntime`. It gives its place to `strop.onnxruntime`."""

from strop.onnxruntime._alias import take_the_name

take_the_name()
