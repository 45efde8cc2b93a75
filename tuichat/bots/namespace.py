"""The modules of one version of a bot: its own file, and the helpers beside it.

Invariants:
- Each version has its own `__import__`, so no two share a helper or a class.
- Files run from source. Bytecode caches tell saves apart by size and second, so none is read or written.
- Installed packages win over files beside the bot, so a bot may be named `wikipedia.py`.
"""

import builtins
import importlib
import itertools
import re
import sys
import threading
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any
from zlib import crc32

from tuichat.language.scope import BOT_PREFIX, BotFiles, Scope, in_scope

_numbers = itertools.count(1)


class Namespace:
    """Owns a version's modules, the files that they were read from, and the values of its `keep` calls."""

    def __init__(self, path: Path, files: BotFiles, kept: dict[Any, Any] | None = None) -> None:
        self.path = path
        self.files = files
        self.scope = Scope(files, kept, path)
        self._name = f"tuichat_bot_{crc32(bytes(path)):x}_{next(_numbers)}"
        self._modules: dict[str, ModuleType] = {}  # by the name that the bot imports; "" is its own file
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._lock = threading.RLock()  # tools import on their threads

    def run(self) -> ModuleType:
        with in_scope(self.scope):
            return self._load("", self.path)

    def sees(self, module: str) -> bool:
        """Is it one of this version's modules, or an installed one?"""
        return not BOT_PREFIX.match(module) or module.partition(".")[0] == self._name

    def unregister(self) -> None:
        """Lets the modules be freed."""
        own = set(map(id, self._modules.values()))
        for name in [name for name, module in sys.modules.copy().items() if id(module) in own]:
            sys.modules.pop(name, None)

    def _load(self, name: str, path: Path, source: bytes | None = None) -> ModuleType:
        if source is None:
            source = self.files.content(path)
        spec = spec_from_file_location(f"{self._name}.{name}".rstrip("."), path.with_suffix(".py"))
        assert spec
        module = module_from_spec(spec)
        vars(module).update(__file__=str(path), __builtins__=self._builtins)
        # Dataclasses, Pydantic and pickle look a class's module up by name.
        self._modules[name] = sys.modules[spec.name] = module
        try:
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[name], sys.modules[spec.name]
            raise
        return module

    def _helper(self, name: str) -> ModuleType | None:
        """The helper of that name, loaded on first use. None if the name is not the bot's own."""
        parent_name, _, last = name.rpartition(".")
        with self._lock:
            if name in self._modules:
                return self._modules[name]
            parent = self._helper(parent_name) if parent_name else None
            if (parent_name and not parent) or (not parent and name in sys.modules):
                return None
            place = self.files.folder.joinpath(*name.split("."))
            package, file = place / "__init__.py", place.with_name(f"{last}.py")
            found = next((path for path in (package, file) if self.files.has(path)), None)
            if not (found or self.files.has_folder(place)):
                if parent:
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
                return None
            if not parent and _is_installed(name, found or place):
                return None
            module = self._load(name, found) if found else self._load(name, package, b"")
            if parent:
                setattr(parent, last, module)
            return module

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if level:
            name, level = resolve_name("." * level + name, local_name(globals["__package__"])), 0
        module = self._helper(name)
        if module is None:
            found = builtins.__import__(name, globals, locals, fromlist)
            if found is importlib:  # its `import_module` does not go through `__import__`
                return SimpleNamespace(**{**vars(importlib), "import_module": self._import_module})
            return found
        for member in getattr(module, "__all__", ()) if "*" in (fromlist or ()) else fromlist or ():
            if hasattr(module, "__path__") and not hasattr(module, member):
                self._helper(f"{name}.{member}")
        return module if fromlist else self._helper(name.partition(".")[0])

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        name = local_name(resolve_name(name, package))
        return self._helper(name) or importlib.import_module(name)


class _OtherVersions(MetaPathFinder, Loader):
    """Answers for a version that this process does not have with the newest that it has, of the same bot.

    Pickle names a class by its module: in a file from an earlier run, or in work for a pool that was
    forked before a reload.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if BOT_PREFIX.fullmatch(name) and self._versions(name) else None

    def exec_module(self, module: ModuleType) -> None:
        newest = self._versions(module.__name__)[-1]
        for name, loaded in list(sys.modules.items()):
            if name.partition(".")[0] == newest:
                sys.modules[name.replace(newest, module.__name__, 1)] = loaded

    @staticmethod
    def _versions(name: str) -> list[str]:
        same_bot = re.compile(name.rpartition("_")[0] + r"_\d+")
        return [other for other in list(sys.modules) if other != name and same_bot.fullmatch(other)]


sys.meta_path.append(_OtherVersions())


def _is_installed(name: str, beside: Path) -> bool:
    specs = filter(None, (finder.find_spec(name, None) for finder in sys.meta_path))
    return any(str(beside) not in (spec.origin, *(spec.submodule_search_locations or ())) for spec in specs)


def local_name(module: str) -> str:
    """A module's name without its version, as the bot would import it."""
    return BOT_PREFIX.sub("", module, count=1)


def in_script(frame: FrameType | None) -> bool:
    """Is a bot's own code running, at or above this frame?"""
    while frame and not BOT_PREFIX.match(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame is not None
