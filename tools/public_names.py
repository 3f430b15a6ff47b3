"""Checks that docs/api.md lists every public name, and that the API test uses it.

The headers are formatted by clang-format, so a declaration at namespace scope is a line that starts in column 0.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TYPE = re.compile(r"(?:struct|class|enum class|concept|using) (\w+)(?!.*[\w>];$)\b|(?:using|concept) (\w+) =")
VALUE = re.compile(r"(\w+)(?:\(| =|\{)")


def declared_name(line: str) -> str | None:
    """The name that a line at namespace scope declares, if it declares one."""
    line = re.sub(r"\[\[.*?\]\] |\s*//.*", "", line)
    if not re.match(r"[A-Za-z]", line) or re.match(r"template|static_assert|(struct|class) \w+;", line):
        return None
    found = TYPE.match(line) or VALUE.search(line)
    return None if found is None or "operator" in line else found.group(found.lastindex or 0)


def public_names(header: Path) -> Iterator[str]:
    """Each name outside a `detail` namespace, with the namespace that it has within `canon`."""
    scopes: list[str] = []
    for line in header.read_text(encoding="utf-8").splitlines():
        if opened := re.fullmatch(r"namespace (.*) \{", line):
            scopes.append(opened.group(1))
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif scopes and "detail" not in "::".join(scopes) and (name := declared_name(line)):
            yield "::".join([*scopes, name]).removeprefix("canon::")


def main() -> int:
    headers = sorted(path for path in (ROOT / "include").rglob("*") if path.is_file())
    names = sorted({name for header in headers for name in public_names(header)})
    places = {
        "docs/api.md": " ".join(re.findall(r"`[^`]+`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))),
        "tests/api": " ".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests/api").glob("*pp")),
    }
    missing = [
        f"{name} is public, but not in {place}"
        for place, text in places.items()
        for name in names
        if not re.search(rf"\b{name.split('::')[-1]}\b", text)
    ]
    print("\n".join(missing) or f"all {len(names)} public names are documented and tested")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
