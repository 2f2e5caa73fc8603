"""Finds the conditions in a source file, and compiles it so that any one of them can be switched off.

A mutant is a condition with the answer that it gives once it is deleted: True for an operand of `and`, False
for one of `or`, and each in turn for the test of an `if`, a conditional expression or a comprehension. The
file is compiled once, with a call of `Switchboard.decide` around each condition.
"""

import ast
import sys
from collections import Counter
from importlib.machinery import PathFinder, SourceFileLoader
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_DECLINES = ("return NO_MATCH", "return Decline(", "return None", "continue", "raise ")


class Mutant(NamedTuple):
    file: Path
    line: int
    #: Holds no line number, so that it stays the same while the file changes around it.
    name: str


class Switchboard:
    """Imports the given files with switches. It must be installed before they are imported."""

    def __init__(self, files):
        self.mutants = []
        #: The number of the mutant that is switched on.
        self.active = None
        self._differing, self._undecided = set(), Counter()
        self._code = {file: self._compiled(file) for file in map(Path.resolve, files)}
        self._modules = []

    def skips(self, if_true, if_false):
        """Called before a condition. A deleted one is not evaluated, so it cannot raise."""
        self._undecided[if_true, if_false] += 1
        return self.active in (if_true, if_false)

    def decide(self, value, if_true, if_false, is_result):
        """What a condition gives. The numbers are those of the mutants that make it True, and False."""
        if self.active is not None:
            return True if self.active == if_true else False if self.active == if_false else value
        self._undecided[if_true, if_false] -= 1
        if is_result and not isinstance(
            value, bool
        ):  # as in `given or default`, where more than truth counts
            self._differing.update((if_true, if_false))
        else:
            self._differing.add(if_false if value else if_true)
        return value

    def take_differing(self):
        """The mutants that would have decided otherwise since the last call, or whose condition raised."""
        found = self._differing.union(*+self._undecided)
        self._differing, self._undecided = set(), Counter()
        return found

    def clear_caches(self):
        """Or a function would keep an answer that it gave under another mutant."""
        for module in self._modules:
            for item in vars(module).values():
                if hasattr(item, "cache_clear") and item.__module__ == module.__name__:
                    item.cache_clear()

    def install(self):
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        spec, board = PathFinder.find_spec(name, path), self
        if (
            spec is None
            or spec.origin is None
            or (code := self._code.get(Path(spec.origin).resolve())) is None
        ):
            return None

        class Loader(SourceFileLoader):
            def exec_module(self, module):
                board._modules.append(module)
                vars(module).update(_skips_=board.skips, _decide_=board.decide)
                exec(code, vars(module))

        spec.loader = Loader(name, spec.origin)
        return spec

    def _compiled(self, file):
        tree = _Wiring(file, self.mutants).visit(ast.parse(file.read_text(encoding="utf-8")))
        return compile(ast.fix_missing_locations(tree), file, "exec")


class _Wiring(ast.NodeTransformer):
    def __init__(self, file, mutants):
        self.file, self.mutants, self.function, self.seen = file, mutants, None, Counter()

    def visit_FunctionDef(self, node):
        outer, self.function = self.function, self.function or node.name
        node.body = [self.visit(statement) for statement in node.body]
        self.function = outer
        return node

    def visit_Assert(self, node):
        return node

    def visit_If(self, node):
        # A guard that always declined would be a deleted rule, not a deleted condition.
        declines = not node.orelse and ast.unparse(node.body[-1]).startswith(_DECLINES)
        return self._branching(node, (False,) if declines else (True, False))

    def visit_IfExp(self, node):
        return self._branching(node, (True, False))

    def visit_comprehension(self, node):
        tests, node.ifs = node.ifs, []
        self.generic_visit(node)
        node.ifs = [self._switched(test, (True,)) for test in tests]
        return node

    def visit_BoolOp(self, node, *, is_result=True):
        answers, (*tests, last) = (isinstance(node.op, ast.And),), node.values
        node.values = [self._switched(test, answers) for test in tests]
        is_default = isinstance(last, ast.Constant | ast.List | ast.Tuple)
        node.values.append(
            self.visit(last) if is_default else self._switched(last, answers, is_result=is_result)
        )
        return node

    def visit_Compare(self, node):
        parts = _in_parts(node)
        return self.generic_visit(node) if parts is node else self.visit(parts)

    def _branching(self, node, answers):
        test, node.test = node.test, ast.Constant(None)
        self.generic_visit(node)
        node.test = self._switched(test, answers)
        return node

    def _switched(self, test, answers, *, is_result=False):
        if self.function is None:  # it runs on import, before any switch is set
            return test
        text, line, test = ast.unparse(test), test.lineno, _in_parts(test)
        if isinstance(test, ast.BoolOp):  # deleting its operands one by one asks for more
            answers = set(answers) - {isinstance(test.op, ast.And)}
        numbers = [self._add(line, text, answer) if answer in answers else -1 for answer in (True, False)]
        inner = (
            self.visit_BoolOp(test, is_result=is_result) if isinstance(test, ast.BoolOp) else self.visit(test)
        )
        if not _binds_a_name(inner):
            inner = ast.BoolOp(ast.Or(), [_call("_skips_", *map(ast.Constant, numbers)), inner])
        return ast.copy_location(_call("_decide_", inner, *map(ast.Constant, (*numbers, is_result))), test)

    def _add(self, line, text, answer):
        name = f"{self.file.stem}.{self.function}: {'always' if answer else 'never'} {text}"
        self.seen[name] += 1
        self.mutants.append(Mutant(self.file, line, name + (f" ({n})" if (n := self.seen[name]) > 1 else "")))
        return len(self.mutants) - 1


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _binds_a_name(node):
    return any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node))


def _in_parts(node):
    """`a < b < c` and `(a, b) == (c, d)` are two conditions each."""
    if not isinstance(node, ast.Compare) or _binds_a_name(node):
        return node
    sides, first = [node.left, *node.comparators], node.ops[0]
    if len(sides) > 2:
        joint, links = ast.And(), [(a, op, b) for (a, b), op in zip(pairwise(sides), node.ops, strict=True)]
    elif isinstance(first, ast.Eq | ast.NotEq) and all(map(_is_plain_tuple, sides)):
        joint = ast.And() if isinstance(first, ast.Eq) else ast.Or()
        links = [(a, first, b) for a, b in zip(*(side.elts for side in sides), strict=True)]
    else:
        return node
    # Parsed anew, so that no part of the tree stands in it twice.
    text = ast.unparse(ast.BoolOp(joint, [ast.Compare(a, [op], [b]) for a, op, b in links]))
    return ast.increment_lineno(ast.parse(text, mode="eval").body, node.lineno - 1)


def _is_plain_tuple(node):
    return (
        isinstance(node, ast.Tuple)
        and len(node.elts) > 1
        and not any(isinstance(item, ast.Starred) for item in node.elts)
    )
