"""Runs a bot's file, and the helper modules beside it, always from source.

Bytecode caches tell saves apart by size and second, so none is read or written. Installed packages win
over files beside the bot, so a bot may be named `wikipedia.py`.
"""

import hashlib
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from tuichat.language.scope import BotFiles, Scope, current_scope, in_scope

_BOT_PREFIX = "tuichat_bot_"


class _ScriptLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        path, files = Path(self.path), current_scope().files
        read = files.read if files else {}
        if path not in read:
            read[path] = path.read_bytes()
        return compile(read[path], self.path, "exec", dont_inherit=True)


class _HelperFinder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        files = current_scope().files
        if files is None:
            return None
        if path is None:
            folder = str(files.folder)
        elif _is_script(sys.modules.get(fullname.rpartition(".")[0])):
            folder = next(iter(path))
        else:
            return None
        spec = FileFinder(folder, (_ScriptLoader, [".py"])).find_spec(fullname)
        if spec is None or (path is None and self._is_installed(fullname, spec)):
            return None
        if spec.loader is None:  # a folder without __init__.py
            spec.loader = _FolderLoader(fullname, folder)
        return spec

    def _is_installed(self, name: str, beside: ModuleSpec) -> bool:
        found = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        return any(spec is not None and _place(spec) != _place(beside) for spec in found)


class _FolderLoader(_ScriptLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile("", self.path, "exec")


def _place(spec: ModuleSpec) -> str | None:
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


def _is_script(module: ModuleType | None) -> bool:
    return issubclass(type(module), ModuleType) and isinstance(vars(module).get("__loader__"), _ScriptLoader)


def in_script(frame: FrameType | None) -> bool:
    """Is a bot's own code running, at or above this frame?"""
    while frame and not isinstance(frame.f_globals.get("__loader__"), _ScriptLoader):
        frame = frame.f_back
    return frame is not None


def _forget_helpers() -> dict[str, ModuleType]:
    scripts = [name for name, module in list(sys.modules.items()) if _is_script(module)]
    return {name: sys.modules.pop(name) for name in scripts if not name.startswith(_BOT_PREFIX)}


def run_module(path: Path, files: BotFiles) -> ModuleType:
    """If it raises, the modules from before are back in place."""
    if not any(isinstance(finder, _HelperFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _HelperFinder())
    name = _BOT_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:8]
    spec = spec_from_file_location(name, path, loader=(loader := _ScriptLoader(name, str(path))))
    module = module_from_spec(spec or ModuleSpec(name, loader))
    before = _forget_helpers() | ({name: sys.modules[name]} if name in sys.modules else {})
    sys.modules[name] = module  # dataclasses and Pydantic look a class's module up by name
    try:
        with in_scope(Scope(files)):
            loader.exec_module(module)
    except BaseException:
        _forget_helpers()
        del sys.modules[name]
        sys.modules.update(before)
        raise
    return module
