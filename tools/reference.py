"""Builds the reference into build/docs, and fails on a warning or on a public declaration that has no comment."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ROOT = Path(__file__).resolve().parent.parent

# The check must report each name that starts with "bare" or "Bare", and nothing else.
PLANTED = """
namespace canon {
namespace detail {
class Hidden {
 public:
  Hidden() {}
  void bare_inherited();
 protected:
  void for_the_library();
};
}  // namespace detail

struct BareStruct {};
template <class T>
concept BareConcept = true;
using BareAlias = int;
inline constexpr int bare_constant = 0;
[[gnu::noinline]] void bare_function(detail::Hidden optional = {});

/// Has the value Named.
enum class Choice { Named, BareValue };

/// A class.
class Shown : public detail::Hidden {
 public:
  int bare_field = 0;
  int rows = 0, cols = 0;  ///< Two fields.
  /// Not part of the comment above.
  int stride = 0;
  Shown(Shown&& source);
  void refused(int) = delete;
  bool operator==(const Shown&) const = default;
  detail::Hidden inner() const;
 private:
  int secret_;
};
}  // namespace canon
"""


def text_of(element: Element, *tags: str) -> str:
    return " ".join("".join(part.itertext()) for tag in tags for part in element.findall(tag)).strip()


def comment_of(element: Element) -> str:
    return text_of(element, "briefdescription", "detaileddescription")


def is_exempt(member: Element, scope: str) -> bool:
    """Whether a member is not public, as docs/api.md defines that, or is boilerplate."""
    if member.get("kind") == "define":
        return not text_of(member, "name").startswith("CANON_VERSION")
    required = [text_of(parameter, "type") for parameter in member.findall("param") if parameter.find("defval") is None]
    name, arguments = text_of(member, "name"), text_of(member, "argsstring")
    owner = scope.rpartition("::")[2]
    return (
        member.get("prot") != "public"
        or (owner[0].isupper() and "detail::" in " ".join([text_of(member, "type"), *required]))
        or re.search(r"=\s*(delete|default)$", arguments) is not None
        or (name in (owner, "operator=") and re.match(rf"\((const )?{owner} &&?\w*\)", arguments) is not None)
        or name == f"~{owner}"
        or (name[0].isupper() and member.get("kind") == "function" and "->" in arguments)  # A deduction guide.
    )


def undocumented(xml: Path) -> Iterator[str]:
    def report(element: Element, name: str) -> str:
        place = next(element.iterfind("location"))
        return f"include/{place.get('file')}:{place.get('line')}: {name} has no comment"

    for entry in ElementTree.parse(xml / "index.xml").iterfind("compound"):
        if entry.get("kind") in ("dir", "page") or text_of(entry, "name") == "std":
            continue
        compound = next(ElementTree.parse(xml / f"{entry.get('refid')}.xml").iterfind("compounddef"))
        scope = text_of(compound, "compoundname")
        if compound.get("prot", "public") != "public":
            continue
        if compound.get("kind") != "file" and not comment_of(compound):
            yield report(compound, scope)
        for member in compound.iter("memberdef"):
            if is_exempt(member, scope):
                continue
            name = text_of(member, "name")
            if not comment_of(member):
                yield report(member, name)
            for value in member.findall("enumvalue"):
                if not comment_of(value) and text_of(value, "name") not in re.findall(r"\w+", comment_of(member)):
                    yield report(member, text_of(value, "name"))


def build(output: Path, overrides: str = "") -> list[str]:
    """Runs Doxygen, and returns all that is wrong."""
    for stale in ("docs", "docs-xml"):
        shutil.rmtree(output / stale, ignore_errors=True)
    config = f'@INCLUDE = docs/Doxyfile\nOUTPUT_DIRECTORY = "{output}"\n{overrides}\n'
    doxygen = subprocess.run(["doxygen", "-"], input=config, cwd=ROOT, capture_output=True, encoding="utf-8")
    if doxygen.returncode != 0:
        raise SystemExit(f"doxygen failed:\n{doxygen.stderr}")
    return doxygen.stderr.splitlines() + sorted(set(undocumented(output / "docs-xml")))


def check_the_check() -> None:
    with tempfile.TemporaryDirectory() as name:
        header = Path(name) / "planted.hpp"
        header.write_text(f"/// The library.{PLANTED}")
        problems = build(Path(name), f'INPUT = "{header}"\nGENERATE_HTML = NO')
    planted = re.findall(r"\b[Bb]are\w+", PLANTED)
    if len(problems) != len(planted) or not all(any(name in problem for problem in problems) for name in planted):
        raise SystemExit("\n".join([f"the check should report {', '.join(planted)}, but it reports:", *problems]))


def main() -> int:
    check_the_check()
    problems = build(ROOT / "build")
    print("\n".join(problems) or "the reference is in build/docs/index.html")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
