"""Checks that tests/api/ uses every public name and member, and that docs/api.md lists every name.

Declarations and uses come from clang's syntax tree, so a comment is no use, and `Gla` is not `presets::Gla`.
Nor does a use count if it depends on a template's parameter, since the tree does not say whose member that is.
"""

import argparse
import json
import re
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, Diagnostic, Index  # type: ignore[import-not-found]
from clang.cindex import CursorKind as Kind

ROOT = Path(__file__).resolve().parent.parent
CLASSES = {Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.CLASS_TEMPLATE}
SCOPES = CLASSES | {Kind.NAMESPACE, Kind.ENUM_DECL}
FUNCTIONS = {Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE, Kind.CXX_METHOD}
ALIASES = {Kind.TYPE_ALIAS_DECL, Kind.TYPE_ALIAS_TEMPLATE_DECL}
VALUES = {Kind.VAR_DECL, Kind.FIELD_DECL, Kind.ENUM_CONSTANT_DECL, Kind.UNEXPOSED_DECL}  # The last: variable templates.
NAMED = CLASSES | FUNCTIONS | ALIASES | VALUES | {Kind.ENUM_DECL, Kind.CONCEPT_DECL}


@dataclass
class Names:
    """Qualified names, without `canon::`."""

    in_namespaces: set[str] = field(default_factory=set)
    members: set[str] = field(default_factory=set)


def qualified(cursor: Cursor) -> str:
    """The same for a template and its instances, and for all overloads."""
    parts = [cursor.spelling]
    while (cursor := cursor.semantic_parent) is not None and cursor.kind != Kind.TRANSLATION_UNIT:
        parts.append(cursor.spelling)
    return "::".join(reversed(parts)).removeprefix("canon::")


def parse(source: Path, flags: list[str], text: str | None = None) -> Cursor:
    unit = Index.create().parse(source, flags, [(str(source), text)] if text else [])
    if errors := [str(message) for message in unit.diagnostics if message.severity >= Diagnostic.Error]:
        raise SystemExit("\n".join(errors))
    return unit.cursor


def mentions_detail(member: Cursor) -> bool:
    """Whether a member returns a type of `detail`, or needs one to be named."""
    if member.kind == Kind.TYPE_ALIAS_TEMPLATE_DECL:
        member = next(part for part in member.get_children() if part.kind == Kind.TYPE_ALIAS_DECL)
    types = [member.type.spelling, member.underlying_typedef_type.spelling]
    if member.kind in FUNCTIONS:
        required = [
            parameter
            for parameter in member.get_children()
            if parameter.kind == Kind.PARM_DECL and "=" not in (token.spelling for token in parameter.get_tokens())
        ]
        types = [member.result_type.spelling, *(parameter.type.spelling for parameter in required)]
    return any("detail::" in name for name in types)


def public_members(scope: Cursor) -> Iterator[str]:
    """With those of nested and base classes. Constructors, operators and overrides have no name of their own."""
    for member in scope.get_children():
        if member.access_specifier != AccessSpecifier.PUBLIC or member.spelling == scope.spelling:
            continue
        if any(part.kind == Kind.CXX_OVERRIDE_ATTR for part in member.get_children()):
            continue
        if member.kind == Kind.CXX_BASE_SPECIFIER:
            named = [part for part in member.get_children() if part.kind in (Kind.TYPE_REF, Kind.TEMPLATE_REF)]
            base = named[0].referenced.get_definition()
            if not qualified(base).startswith("std::"):
                yield from public_members(base)
        elif member.kind in NAMED and member.spelling.isidentifier() and not mentions_detail(member):
            yield qualified(member)
            if member.kind in SCOPES:
                yield from public_members(member)


def collect(namespace: Cursor, names: Names) -> None:
    for child in namespace.get_children():
        if child.kind == Kind.NAMESPACE:
            if child.spelling != "detail":
                collect(child, names)
        elif child.kind in NAMED and child.spelling.isidentifier() and child.semantic_parent == namespace:
            names.in_namespaces.add(qualified(child))
            if child.kind in SCOPES:
                names.members.update(public_members(child))


def declared(headers: list[Path], flags: list[str]) -> Names:
    names = Names()
    for child in parse(Path("all.cpp"), flags, "".join(f'#include "{header}"\n' for header in headers)).get_children():
        if child.kind == Kind.NAMESPACE and child.spelling == "canon":
            collect(child, names)
    return names


def used(source: Path, flags: list[str]) -> set[str]:
    names = set()
    for top in parse(source, flags).get_children():
        if top.location.file is None or top.location.file.name != str(source):
            continue
        for cursor in top.walk_preorder():
            if not (cursor.kind.is_reference() or cursor.kind in (Kind.DECL_REF_EXPR, Kind.MEMBER_REF_EXPR)):
                continue
            if cursor.referenced is not None:
                names.add(qualified(cursor.referenced))
    return names


def documented(page: str, names: set[str]) -> set[str]:
    """Each `name` in the page's tables stands for one of `names`.

    A bare one is looked up as in C++: in the namespace last written in its cell, then in the one that its section
    introduces as "in `canon::...`", and then in `canon`.
    """
    found = set()
    for section in page.split("\n## "):
        introduced = re.search(r"in `canon::(\w+)`", section)
        for cell in re.findall(r"(?<=\|)[^|\n]+(?=\|)", section):
            namespaces = [f"{introduced[1]}::" if introduced else "", ""]
            for word in re.findall(r"`([\w:]+)`", cell):
                meanings = [prefix + word for prefix in namespaces if prefix + word in names]
                found.update(meanings[:1])
                if "::" in word:
                    namespaces.insert(0, word[: word.rindex("::") + 2])
    return found


def flags_of_api_tests(build: Path) -> list[str]:
    commands = json.loads((build / "compile_commands.json").read_text())
    words = next(shlex.split(entry["command"]) for entry in commands if "/api_tests.dir/" in entry["command"])
    return [word for word in words[1 : words.index("-o")] if not word.startswith(("-W", "--param"))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=ROOT / "build/release")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    flags = flags_of_api_tests(arguments.build)
    # The other .cuh files hold only kernels, which are in `detail`.
    headers = sorted((ROOT / "include").rglob("*.hpp"))
    if "-DCANON_HAS_CUDA" not in flags:
        headers = [header for header in headers if header.parent.name != "cuda"]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        declarations = pool.submit(declared, headers, flags)
        uses = set().union(*pool.map(partial(used, flags=flags), sorted((ROOT / "tests/api").glob("*.cpp"))))
        names = declarations.result()
    listed = documented((ROOT / "docs/api.md").read_text(encoding="utf-8"), names.in_namespaces)
    missing = [f"{name} is public, but not in docs/api.md" for name in sorted(names.in_namespaces - listed)]
    missing += [
        f"{name} is public, but not used in tests/api" for name in sorted((names.in_namespaces | names.members) - uses)
    ]
    print(
        "\n".join(missing)
        or f"all {len(names.in_namespaces)} public names and {len(names.members)} members are covered"
    )
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
