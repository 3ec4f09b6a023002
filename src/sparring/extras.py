"""Optional parts."""

from importlib.util import find_spec

from sparring.errors import SparringError

_MODULES = {"4bit": "bitsandbytes", "tensorboard": "tensorboard", "wandb": "wandb"}


def require(extra: str) -> None:
    if not find_spec(_MODULES[extra]):
        raise SparringError(f"This needs {_MODULES[extra]}. Install it with: pip install 'sparring[{extra}]'")
