"""Stand-ins for what a notebook expects around it: a display, a shell, and somebody who closes its windows."""

import ast
import copy
import os
import re
import signal
import sys
import threading
import time
from typing import Any

from .effects import callee
from .library import wrap
from .unknown import CANVASES

OPTIONAL = "_repro_optional"  # the runner defines it as a context manager

_DISPLAYS = re.compile(r"print|display|summary|(plot|show|visuali[sz]e)(?!\w*(train|fit|run))\w*")
# What would open a window or wait for one, by the module that has it.
_WINDOWS = {
    "cv2": ("imshow", "waitKey", "namedWindow", "destroyAllWindows"),
    "PIL.ImageShow": ("show",),
    "PIL.Image": ("_show",),
    "matplotlib.pyplot": ("pause", "ginput", "waitforbuttonpress", "tight_layout"),
    "webbrowser": ("open", "open_new", "open_new_tab"),
}


class Anything:
    """Takes any call, and has any attribute."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Anything":
        return self

    def __getattr__(self, name: str) -> "Anything":
        if name.startswith("__"):
            raise AttributeError(name)
        return self


def close_windows() -> None:
    """Call it again whenever the source may have imported something."""
    for module, names in _WINDOWS.items():
        if module in sys.modules:
            vars(sys.modules[module]).update(dict.fromkeys(names, lambda *args, **kwargs: 0))
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        vars(pyplot)["show"] = lambda *args, **kwargs: pyplot.close("all")


def skip_shell() -> None:
    """`os.system` is a shell line by another name, and a notebook kills itself only to restart its kernel."""

    def kill(real: Any, process: int, number: int) -> None:
        if process != os.getpid():
            real(process, number)

    vars(os)["system"] = lambda command: 0
    wrap(os, "kill", kill)


def end_with_parent() -> None:
    """If repro is killed, nothing else would end this process and its children."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def with_optional_displays(statement: ast.stmt) -> ast.stmt:
    """A copy in which each plot and print inside a block stands in a `with` of its own."""
    optional: ast.stmt = _OptionalDisplays().generic_visit(copy.deepcopy(statement))  # type: ignore[assignment]
    return optional


class _OptionalDisplays(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(node.value, ast.Call):
            return node
        root: ast.AST = node.value.func
        while isinstance(root, (ast.Attribute, ast.Subscript)):
            root = root.value
        is_display = _DISPLAYS.fullmatch(callee(node.value)) or re.fullmatch(CANVASES, getattr(root, "id", ""))
        calls = [callee(inner) for inner in ast.walk(node) if isinstance(inner, ast.Call)]
        if not is_display or any(re.search("fit|train|run", name) for name in calls):
            return node
        block: Any = ast.parse(f"with {OPTIONAL}(): pass").body[0]
        for inner in ast.walk(block):
            ast.copy_location(inner, node)
        block.body = [node]
        return block  # type: ignore[no-any-return]
