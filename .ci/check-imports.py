#!/usr/bin/env python3
"""Fails if the modules of a crate import each other in a circle.

    .ci/check-imports.py [CRATE_FOLDER...]

An import counts towards the file that defines the item, whatever re-exports it passes through.
Circles are looked for between files, and between the folders that share a parent. Test code and
plain re-exports do not count. This reads paths, not types, so it does not see method calls.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

ModulePath = tuple[str, ...]
# For each module, the modules that it imports from, each with one of the imported names.
Graph = dict[ModulePath, dict[ModulePath, str]]

# Ends the search where names refer to each other, as in `use hex::hex`.
MAX_REEXPORTS = 8

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""",
    re.DOTALL,
)
TEST_ATTRIBUTE = re.compile(r"#\[(?:test|cfg\((?:all\()?test\b[^\]]*)\]")
USE = re.compile(r"(\bpub\s*(?:\([^)]*\))?\s*)?\buse\s+([\w:{][^;]*);")
QUALIFIED_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass
class Module:
    """What one file declares and mentions."""

    # The path behind each name that `use` brings in.
    aliases: dict[str, ModulePath] = field(default_factory=dict)
    globs: list[ModulePath] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)
    mentions: list[ModulePath] = field(default_factory=list)


def without_tests(code: str) -> str:
    """Removes each item that has a test attribute."""
    while attribute := TEST_ATTRIBUTE.search(code):
        depth, end = 0, len(code)
        for mark in re.compile(r"[][(){};,]").finditer(code, attribute.end()):
            depth += (mark[0] in "[({") - (mark[0] in "])}")
            if depth < 0 or (depth == 0 and mark[0] in "};,"):
                end = mark.end() if depth == 0 else mark.start()
                break
        code = code[: attribute.start()] + code[end:]
    return code


def use_paths(tree: str) -> Iterator[tuple[str, ModulePath]]:
    """Flattens the tree of a `use` into the names that it binds and their paths."""
    prefixes: list[ModulePath] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        spelled, *alias = re.split(r"\s+as\s+", text.strip())
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", spelled))
        if mark == "{":
            prefixes.append(path)
            continue
        if spelled:
            path = path[:-1] if path[-1] == "self" else path
            yield (alias or [path[-1]])[0], path
        if mark == "}":
            prefixes.pop()


def read_modules(file: Path, path: ModulePath) -> Iterator[tuple[ModulePath, Module]]:
    """Reads a file, and the files of the modules that it declares."""
    code = without_tests(COMMENT_OR_LITERAL.sub(" ", file.read_text(encoding="utf-8")))
    body = USE.sub(" ", code)
    module = Module()
    module.defined.update(re.findall(r"\b(?:fn|struct|enum|trait|type|const|static)\s+(\w+)", body))
    module.mentions = [tuple(text.split("::")) for text in QUALIFIED_PATH.findall(body)]
    words = set(re.findall(r"\w+", re.sub(r"\bmod\s+\w+", " ", body)))
    for visibility, tree in USE.findall(code):
        for name, target in use_paths(tree):
            if name == "*":
                module.globs.append(target[:-1])
            else:
                module.aliases[name] = target
            if not visibility or name in words:
                module.mentions.append(target)
    yield path, module

    owns_folder = not path or file.name == "mod.rs"
    folder = file.parent if owns_folder else file.with_suffix("")
    for name in re.findall(r"\bmod\s+(\w+)\s*;", body):
        for child in folder / f"{name}.rs", folder / name / "mod.rs":
            if child.exists():
                yield from read_modules(child, (*path, name))


def resolve(
    modules: dict[ModulePath, Module], at: ModulePath, path: ModulePath, depth: int = 0
) -> ModulePath | None:
    """Returns the module that defines the item that `path` names in `at`.

    Returns None for an item of another crate, and for a module: importing one depends on nothing
    until a path starts from it.
    """
    if depth > MAX_REEXPORTS:
        return None
    for index, name in enumerate(path):
        module, rest = modules[at], path[index + 1 :]
        if name in ("crate", "super", "self"):
            at = {"crate": (), "super": at[:-1], "self": at}[name]
        elif (*at, name) in modules and (rest or name not in module.aliases):
            at = (*at, name)
        elif name in module.aliases:
            return resolve(modules, at, module.aliases[name] + rest, depth + 1)
        else:
            for glob in module.globs if index > 0 else []:
                source = resolve(modules, at, (*glob, name), depth + 1)
                if source is not None and name in modules[source].defined:
                    return source
            return at if index > 0 else None
    return None


def import_graphs(modules: dict[ModulePath, Module]) -> Iterator[Graph]:
    """Yields the imports between files, and then those between the children of each module."""
    files: Graph = {path: {} for path in modules}
    siblings: Graph = {path: {} for path in modules}
    for source, module in modules.items():
        for mention in module.mentions:
            target = resolve(modules, source, mention)
            if target is None or target == source:
                continue
            item = next((name for name in mention if name[0].isupper()), mention[-1])
            files[source].setdefault(target, item)
            for length in range(1, min(len(source), len(target)) + 1):
                if source[:length] != target[:length]:
                    example = f"{item}, in {'::'.join(source)}"
                    siblings[source[:length]].setdefault(target[:length], example)
                    break
    yield files
    yield siblings


def circles(graph: Graph) -> Iterator[tuple[frozenset[ModulePath], str]]:
    """Yields circles and their descriptions, and removes an edge of each until none is left."""
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle: list[ModulePath] = error.args[1][::-1]
        names = ["::".join(path) or "crate" for path in circle]
        steps = (
            f" -> {name} ({graph[source][target]})"
            for name, (source, target) in zip(names[1:], pairwise(circle), strict=True)
        )
        yield frozenset(circle), names[0] + "".join(steps)
        del graph[circle[-2]][circle[-1]]


def main() -> int:
    workspace = Path(__file__).resolve().parent.parent
    crates = [Path(name) for name in sys.argv[1:]] or sorted(workspace.glob("crates/*"))
    failed = False
    for crate in crates:
        for root in crate / "src/lib.rs", crate / "src/main.rs":
            modules = dict(read_modules(root, ())) if root.exists() else {}
            found = dict(pair for graph in import_graphs(modules) for pair in circles(graph))
            for description in found.values():
                print(f"{crate.name}: circle of imports: {description}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
