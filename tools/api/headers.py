"""The public declarations of include/ebb. The reader relies on clang-format's spacing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tools.api import ROOT, Name

HEADING = """\
# C++ reference

Every public name of `ebb::`, by header. The headers are short, and give each signature with its contract.
`<ebb/ebb.h>` includes them all. What `detail` holds or hands out is not public. `make api` writes this page.
"""

TOKEN = re.compile(r'//.*|/\*(?s:.*?)\*/|^#.*|"(?:\\.|[^"\\])*"|\w+|\s+|.', re.MULTILINE)
SCOPE = re.compile(
    r"(?:typedef )?(namespace|extern|class|struct|enum)\b(?: class)?(?: \[\[\w+\]\])? ?([\w:]*)"
)
FUNCTION = re.compile(r"(operator\(\)|operator[^(]+|~?\w+)\(")


@dataclass
class Declaration:
    text: str
    comment: str = ""
    members: list["Declaration"] | None = None

    @property
    def bare(self) -> str:
        """The text without template arguments, whose parentheses and commas would mislead."""
        text, count = self.text, 1
        while count:
            text, count = re.subn(r"(?<!operator)<[^<>]*>", "", text)
        return re.sub(r"^template +(requires \S+ )?", "", text)

    @property
    def kind(self) -> str:
        scope = SCOPE.match(self.bare)
        return scope[1] if scope else ""

    @property
    def name(self) -> str:
        text = self.bare
        if scope := SCOPE.match(text):
            return scope[2]
        if pointer := re.match(r"[^(]*\(\*(\w+)\)", text):
            return pointer[1]
        head = text.partition(" = ")[0]
        if function := FUNCTION.search(head):
            return function[1].replace(" ", "_")
        return str(re.findall(r"\w+", head.partition("[")[0])[-1])


@dataclass
class Reader:
    tokens: Iterator[str]
    notes: list[str] = field(default_factory=list)  # Comments that belong to no declaration.

    def group(self) -> str:
        """The text up to the brace that closes the one just read."""
        text = ""
        while (token := next(self.tokens)) != "}":
            text += "{" + self.group() + "}" if token == "{" else token
        return text

    def scope(self, kind: str = "namespace") -> list[Declaration]:
        found: list[Declaration] = []
        is_private = kind == "class"
        text, comment = "", ""

        def finish(members: list[Declaration] | None = None) -> None:
            nonlocal text, comment
            if text.strip() and not is_private:
                found.append(Declaration(text.strip(), comment.strip(), members))
            text, comment = "", ""

        for token in self.tokens:
            is_nested = text.count("(") > text.count(")")
            if token.startswith("/// "):
                comment += token[3:]
            elif token.startswith(("//", "/*", "#")):
                self.notes += [token[2:].strip()] * (token[:2] == "//" and kind == "file")
            elif token == "}":
                break
            elif token == "{" and (is_nested or not text.endswith(" ") or text.endswith("= ")):
                text += "{" + self.group() + "}"
            elif token == "{" and (inner := Declaration(text.strip()).kind):
                finish(self.scope(inner))
            elif token == "{":
                self.group()
                finish()
            elif token == ";" or (token == "," and kind == "enum"):
                finish()
            elif token == ":" and text.strip() in ("public", "protected", "private"):
                is_private, text = text.strip() == "private", ""
            else:
                text = text.rstrip() + " " if token.isspace() else text + token
        finish()
        return list(filter(is_public, found))


def is_public(declaration: Declaration) -> bool:
    """Leaves out `detail` and what hands it out, forward declarations, and what every class has."""
    text = re.sub(r"requires \S+ ", "", declaration.text)
    is_forward = declaration.kind and declaration.members is None
    is_routine = re.search(
        r"^using \w+::|^friend (class|struct)|(= default|= delete|override)$|~|operator=\(", text
    )
    return not (re.search(r"\bdetail\b", text) or is_forward or is_routine)


def read() -> Iterator[tuple[str, str, list[Declaration]]]:
    """Each header's name, opening comment and declarations."""
    for file in sorted((ROOT / "include/ebb").rglob("*.h")):
        reader = Reader(iter(TOKEN.findall(file.read_text())))
        declarations = reader.scope("file")
        note = " ".join(line for line in reader.notes if not line.startswith("namespace"))
        yield file.relative_to(ROOT / "include").as_posix(), note, declarations


def names_in(declarations: list[Declaration], owner: str) -> Iterator[Name]:
    for each in declarations:
        if each.name and each.kind != "namespace":
            yield (f"c++ {owner}" if owner else "c"), each.name
        yield from names_in(each.members or [], "::".join(filter(None, [owner, each.name])))


def names() -> Iterator[Name]:
    for header, _, declarations in read():
        yield "headers", header
        yield from names_in(declarations, "")


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def entries(declarations: list[Declaration], prefix: str = "") -> Iterator[str]:
    """A line for each type with something to say, and one for all else in a namespace."""
    plain: list[str] = []
    lines: list[str] = []
    for each in declarations:
        members = listed([member.name for member in each.members or [] if member.name != each.name])
        purpose = re.sub(r"(?<=\.) .*", "", each.comment)
        if each.kind in ("namespace", "extern"):
            lines += entries(each.members or [], f"{prefix}{each.name}::".removeprefix("ebb::").lstrip(":"))
        elif each.kind and (members or purpose):
            title = f"**`{prefix}{each.name}`**" if each.name else "Constants"
            lines += [f"- {title}{f' ({members})' if members else ''}. {purpose}".rstrip()]
        else:
            plain.append(each.name)
    if plain:
        yield f"- In `{prefix[:-2]}`: {listed(plain)}." if prefix else f"- {listed(plain)}."
    yield from lines


def page() -> str:
    text = HEADING
    for header, note, declarations in read():
        if body := "\n".join(entries(declarations)):
            introduction = f"{note}\n\n" if note else ""
            text += f"\n## [{header}](../include/{header})\n\n{introduction}{body}\n"
    return text
