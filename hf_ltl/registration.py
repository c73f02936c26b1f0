"""Makes `transformers.pipeline` know this package's task, without importing transformers before the user does."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_PIPELINES_MODULE = "transformers.pipelines"
_REGISTERING_MODULE = "hf_ltl.decoding.pipeline"


class _PipelinesImportHook:
    """A meta path finder that imports `_REGISTERING_MODULE` after `_PIPELINES_MODULE`, and then removes itself."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _PIPELINES_MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        execute_module = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute_module(module)
            import_module(_REGISTERING_MODULE)

        spec.loader.exec_module = execute_and_register
        return spec


def register_pipeline() -> None:
    """Register the task now if the pipelines of transformers are loaded, and otherwise as soon as they are."""
    if _PIPELINES_MODULE in sys.modules:
        import_module(_REGISTERING_MODULE)
    else:
        sys.meta_path.insert(0, _PipelinesImportHook())
