"""HyperOpt, with its adaptive TPE loaded only on use. That one's imports cost 50 MB and 0.7 s."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _OnUse(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


sys.modules.setdefault("hyperopt.atpe", _OnUse("hyperopt.atpe"))
hyperopt: Any = import_module("hyperopt")
