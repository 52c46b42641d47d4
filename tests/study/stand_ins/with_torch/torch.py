"""First on the path, this loads the real CPU-only torch and lets the CPU stand in for the GPU."""

import importlib
import sys
from pathlib import Path

sys.path.remove(str(Path(__file__).parent))
del sys.modules["torch"]
torch = importlib.import_module("torch")

_empty = torch.empty
torch.empty = lambda *size, device=None, **keywords: _empty(*size, **keywords)
torch.Tensor.cuda = torch.Tensor.clone
torch.cuda.is_available = lambda: True
torch.cuda.synchronize = lambda: None
