"""Prints the public part of a header for Doxygen, with every line where it was. It relies on clang-format's layout."""

import re
import sys
from itertools import chain
from pathlib import Path

DETAIL = r"(?ms)^namespace ((?:canon::)?detail\b[\w: ]*) \{.*?^\}  // namespace \1$"


def declarators(declaration: str) -> list[str]:
    """Splits at the commas that are outside all brackets."""
    parts, depth = [""], 0
    for letter in declaration:
        depth += (letter in "<({[") - (letter in ">)}]")
        if letter == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += letter
    return parts


def one_field_each(line: re.Match[str]) -> str:
    """Gives the comment of `Index rows, cols;` to both. Doxygen would give it only to the last."""
    first, *others = declarators(line["fields"])
    typed = re.fullmatch(r"([^={]+) \w+(?: = .*|\{.*\})?", first)
    if not others or not typed:
        return line[0]
    fields = [first, *(typed[1] + other for other in others)]
    return " ".join(f"{field}; /**< @brief{line['comment']} */" for field in fields)


def close_trailing_comments(text: str) -> str:
    """Doxygen would join a `///<` comment to a `///` one on the next line, which is about the next member."""
    text = re.sub(r"(?m)^(?P<fields> +\w[^;\n]*);  +///<(?P<comment>.*)$", one_field_each, text)
    return re.sub(r"///<(.*)", r"/**< @brief\1 */", text)


def on_one_line(code: str) -> str:
    code = close_trailing_comments(code)
    code = re.sub(r"(?m)(?:^ *///(?! ?@[{}]).*\n)+", lambda lines: f"/** @brief{lines[0].replace('///', '')} */", code)
    code = re.sub(r"/// ?(@[{}])", r"/** \1 */", code)
    return re.sub(r"(?m)(^| )//.*", "", code).replace("\n", " ")


def definition(name: str, text: str) -> re.Match[str] | None:
    """Of a class of `detail`, which is in this header or in another."""
    headers = (header.read_text(encoding="utf-8") for header in sorted(Path("include").rglob("*.hpp")))
    pattern = rf"(?ms)^(?P<key>class|struct) {name}(?: : (?P<base>[^{{]*?))? \{{(?P<body>\}};|.*?^\}};)"
    for header in chain([text], headers):
        for namespace in re.finditer(DETAIL, header) if name in header else ():
            if found := re.search(pattern, namespace[0]):
                return found
    return None


def inherited(base: str, text: str, exposed: list[str]) -> tuple[str, str]:
    """The nearest public base at or above `base`, if any, and the public members that come from those below it."""
    name = re.sub(r"^public |\w+::|<.*", "", base)
    if not (found := definition(name, text)):
        return base, ""
    body = re.sub(rf"\b{name}\(", "InheritedConstructor(", found["body"].removesuffix("};"))
    first, *sections = re.split(r"(?m)^ (?=(?:public|protected|private):)", body)
    members = first if found["key"] == "struct" else ""
    for access, _, section in (section.partition(":") for section in sections):
        if access == "public":
            members += section
        elif access == "protected" and exposed:
            function = rf"(?m)((?:^  ///.*\n)*^  \w[^(\n]* (?:{'|'.join(exposed)})\([^;]*?\)(?: const)?) \{{"
            members += "".join(f"{declaration};\n" for declaration in re.findall(function, section))
    public_base, above = inherited(found["base"], text, exposed) if found["base"] else ("", "")
    return public_base, above + members


def flattened(derived: re.Match[str]) -> str:
    """Copies into a class the members of its base from `detail` that are public, or that `using Base::` exposes."""
    exposing = r"(?m)^  using Base::\w+(?:,\s+Base::\w+)*;"
    exposed = re.findall(r"::(\w+)", "".join(re.findall(exposing, derived["body"])))
    base, members = inherited(derived["base"], derived.string, exposed)
    head = f"{derived['head']} : {base}" if base else derived["head"]
    return f"{head} {{{re.sub(exposing, blank, derived['body'])} public: {on_one_line(members)} }};"


def blank(code: re.Match[str]) -> str:
    return "\n" * code[0].count("\n")


def simplified(text: str) -> str:
    derived = r"(?ms)^(?P<head>(?:class|struct) \w+) : (?P<base>(?:public )?detail::[^{\n]*) \{(?P<body>|.*?^)\};"
    text = close_trailing_comments(re.sub(DETAIL, blank, re.sub(derived, flattened, text)))
    text = re.sub(r"\[\[[^\]\n]*gnu::[^\]\n]*\]\] ?", "", text)
    text = re.sub(r"(?m)^(  template <.*\n)?  friend [^;{]*detail::[^;{]*;", blank, text)
    # Functions of `detail` that are defined outside it.
    return re.sub(r"(?m)^(///.*\n)*(template <.*\n)?\w[^=(\n]*[ :]detail::[\w:]+\((.*\}$|(?s:.*?)^\})", blank, text)


if __name__ == "__main__":
    sys.stdout.buffer.write(simplified(Path(sys.argv[1]).read_text(encoding="utf-8")).encode())
