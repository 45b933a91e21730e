"""What one Python file does as it is imported, read from its syntax tree."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_IMPORT_LINE = re.compile(r"^(?:import|from) .*", re.M)
_ANY_IMPORT = re.compile(r"^\s*(?:import|from) +(\w+)", re.M)
_COMPILERS = ("torch.utils.cpp_extension.load", "torch.utils.cpp_extension.load_inline")
_EXITS = ("exit", "quit", "sys.exit")


class Use(NamedTuple):
    """A module that a file cannot do without: `import module`, `from module import name`, or an attribute of either."""

    module: str  # starts with dots in a relative import
    name: str = ""
    attributes: tuple[str, ...] = ()  # what the file then reads from it, as ("app", "flags") in `tf.app.flags`
    unless: tuple["Use", ...] = ()  # the imports that the file tries first, and takes if they work
    line: int = 0

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module

    def __str__(self) -> str:
        if self.attributes:
            return ".".join((self.full_name, *self.attributes))
        return f"from {self.module} import {self.name}" if self.name else f"import {self.module}"


@dataclass
class ModuleCode:
    uses: list[Use] = field(default_factory=list)  # in the order in which they run
    uses_as_script: list[Use] = field(default_factory=list)  # under `if __name__ == "__main__"`, and in `main`
    mentioned: set[str] = field(default_factory=set)  # every top-level module that is imported, on whatever condition
    added_folders: set[str] = field(default_factory=set)  # the folders' names in the statements that change sys.path
    versions: dict[str, str] = field(default_factory=dict)  # by module, the version that the file asserts
    has_main: bool = False
    does_work: bool = False  # importing the file runs a loop or a call, as in a script without a main guard
    compiles: bool = False  # importing the file compiles an extension


def read_code(text: str) -> ModuleCode:
    reader = _CodeReader()
    reader.read(_parse(text))
    reader.code.mentioned.update(_ANY_IMPORT.findall(text))
    return reader.code


def _parse(text: str) -> list[ast.stmt]:
    """Of a file that this Python cannot parse, the import lines are read. The project's Python may yet take it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes that later Pythons call invalid
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        lines = _IMPORT_LINE.findall(text)
        return [] if lines == [text] else [statement for line in lines for statement in _parse(line)]


class _CodeReader:
    def __init__(self) -> None:
        self.code = ModuleCode()
        self._bound: dict[str, Use] = {}  # what each imported name stands for
        self._patched: set[str] = set()  # the attributes that the file sets itself, as in `np.float = float`

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._note_assignments(statement)
            if isinstance(statement, _IMPORTS):
                self._read_import(statement)
            elif isinstance(statement, ast.Try):
                self._read_try(statement)
            elif isinstance(statement, ast.If) and _is_main_guard(statement.test):
                self.code.has_main = True
                self.code.uses_as_script += _uses_in(statement.body)
            elif isinstance(statement, _FUNCTIONS):
                self._read_function(statement)
            elif isinstance(statement, ast.ClassDef):
                self._read_expressions(*statement.decorator_list, *statement.bases)
            else:
                self._read_other(statement)

    def _read_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for alias, use in zip(statement.names, _uses_in([statement]), strict=True):
            self.code.uses.append(use)
            if alias.asname or use.name:
                self._bound[alias.asname or use.name] = use
            else:
                self._bound[use.top] = Use(use.top)

    def _read_try(self, statement: ast.Try) -> None:
        """What is imported under `try` is optional, unless the handler gives up or imports something else."""
        handlers = [handler.body for handler in statement.handlers]
        if all(map(_gives_up, handlers)):
            self.read(statement.body)
        elif tried := tuple(_uses_in(statement.body)):
            self.code.uses += [use._replace(unless=tried) for use in _uses_in(handlers[0])]

    def _read_function(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._read_expressions(*function.decorator_list, *function.args.defaults)
        if function.name == "main":
            self.code.uses_as_script += _uses_in(function.body)

    def _read_other(self, statement: ast.stmt) -> None:
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        calls = [_dotted(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
        if any(call.startswith("sys.path.") for call in calls):
            strings = (node.value for node in ast.walk(statement) if isinstance(node, ast.Constant))
            self.code.added_folders.update(word for text in strings for word in re.findall(r"[\w-]+", str(text)))
        elif is_call or isinstance(statement, ast.For | ast.While | ast.With):
            self.code.does_work = True
        self.code.does_work |= any(call.endswith(".parse_args") for call in calls)
        if isinstance(statement, ast.Assert):
            self._read_assertion(statement.test)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) and statement.value:
            self._read_expressions(statement.value)

    def _read_assertion(self, test: ast.expr) -> None:
        found = re.fullmatch(r"(\w+)\.__version__ == '([0-9][\w.]*)'", ast.unparse(test))
        if found and found[1] in self._bound:
            self.code.versions[self._bound[found[1]].top] = found[2]

    def _note_assignments(self, statement: ast.stmt) -> None:
        """A name that is assigned to no longer stands for what was imported."""
        if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
            self._bound.pop(statement.name, None)
            return
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bound.pop(node.id, None)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                self._patched.add(node.attr)

    def _read_expressions(self, *expressions: ast.expr) -> None:
        for node in (node for expression in expressions for node in _always_evaluated(expression)):
            first, *attributes = _dotted(node.func if isinstance(node, ast.Call) else node).split(".")
            if first not in self._bound or self._patched.intersection(attributes):
                continue
            use = self._bound[first]._replace(attributes=tuple(attributes), line=node.lineno)
            if isinstance(node, ast.Call):
                self.code.compiles |= ".".join((use.full_name, *attributes)) in _COMPILERS
            elif attributes:
                self.code.uses.append(use)


def _uses_in(statements: Sequence[ast.stmt]) -> Iterator[Use]:
    """The imports among the statements themselves."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (Use(alias.name, line=statement.lineno) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = "." * statement.level + (statement.module or "")
            yield from (Use(module, alias.name, line=statement.lineno) for alias in statement.names)


def _always_evaluated(expression: ast.expr) -> Iterator[ast.expr]:
    """The calls and the whole dotted names in an expression, but for those in a branch or a function of its own."""
    waiting = [expression]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Call) or _dotted(node):
            yield node
        if isinstance(node, ast.Call):
            waiting += [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        elif isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Set | ast.BinOp | ast.Subscript):
            waiting += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _dotted(node: ast.expr) -> str:
    """`a.b.c` as text. It is empty for any other expression."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return ".".join([node.id, *attributes]) if isinstance(node, ast.Name) else ""


def _is_main_guard(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _gives_up(handler: Sequence[ast.stmt]) -> bool:
    last = handler[-1]
    is_exit = isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and _dotted(last.value.func) in _EXITS
    return is_exit or isinstance(last, ast.Raise)
