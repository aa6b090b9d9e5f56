"""YAML as users mean it: `1e-3` is a number, `010` is ten, `1:30` is text, and a repeated key is an error."""

import re
from pathlib import Path
from typing import Any, cast

import numpy as np
import yaml

from tfrl.config.values import MaybeThousands, read_float
from tfrl.support.errors import InputError
from tfrl.support.files import MIB, MOST_LEVELS, TOO_DEEP, check_size

MOST_CHARACTERS = 4 * MIB
MOST_VALUES = 100_000  # keys included, with every alias written out
_MOST_DIGITS = 400  # more than any float has, and fewer than Python refuses to print

_NULL, _BOOL, _MERGE, _INT, _FLOAT = (f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "merge", "int", "float"))
_CURLY, _TUPLE, _ARRAY, _PATH = "!curly-quoted", "!tuple", "!array", "!path"
_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e"
# What a value without quotes stands for: the first of these that it matches, or else text.
_SCHEMA = {
    _NULL: "~|null|Null|NULL|",
    _BOOL: "true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    _MERGE: "<<",
    _INT: r"[-+]?(\d[\d_]*|0b[01_]+|0x[\da-fA-F_]+)",
    _FLOAT: r"[-+]?(\d[\d_]*(\.[\d_]*)?|\.\d+)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    _CURLY: f"[{_CURLY_QUOTES}].*",
}


class _RefusalError(yaml.MarkedYAMLError):
    """Its problem ends with the hint."""

    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """Stops as soon as a document is past a limit, so that aliases cannot blow it up."""

    yaml_implicit_resolvers = {}  # noqa: RUF012 - `_SCHEMA` takes the place of YAML 1.1's
    _depth = _values = _characters = 0

    def compose_document(self) -> Any:
        root: Any = super().compose_document()
        self._values = 0  # they are counted again, with the aliases
        self._check(root, 0, root.start_mark)
        return root

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._count(0, self._depth, self.peek_event().start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _check(self, node: yaml.Node, depth: int, mark: Any) -> None:
        """`mark` is that of the outermost entry, since an alias has its anchor's."""
        self._count(len(node.value) if isinstance(node, yaml.ScalarNode) else 0, depth, mark)
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
        for child in _children(node):
            self._check(child, depth + 1, mark if depth else child.start_mark)

    def _count(self, characters: int, depth: int, mark: Any) -> None:
        self._values += 1
        self._characters += characters
        if depth > MOST_LEVELS:
            hint = "Flatten it, and put no alias inside its own anchor."
            raise _RefusalError(f"with any aliases written out, this is {TOO_DEEP}. {hint}", mark)
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise _RefusalError(
                f"with any aliases written out, there are more than {MOST_VALUES:,} values or "
                f"{MOST_CHARACTERS // MIB} MiB of text. Keep large data in a file of its own, and give its path.",
                mark,
            )

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag in (_INT, _FLOAT) and len(node.value) > _MOST_DIGITS:
            raise _RefusalError(f"a number has over {_MOST_DIGITS} digits. If it is text, quote it.", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # as PyYAML does for `!!bool 7`
            kind = node.tag.rpartition(":")[2]
            raise _RefusalError(f"this is no valid {kind}. If it is text, quote it.", node.start_mark) from error


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, value in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            name = _uncurled(key) if key.tag == _CURLY else key.value
            if name in seen:
                raise _RefusalError(f"{name!r} is given twice. Keep one.", key.start_mark)
            if mapping.flow_style and name.isdigit() and value.value == "":  # {gamma: 0,99}
                hint = "Write numbers like 0.99 and 1000, and a list as in [64, 64]."
                raise _RefusalError(f"a comma in braces ends a value. {hint}", key.start_mark)
            seen.add(name)


def _integer(loader: _Loader, node: Any) -> int:
    digits = str(loader.construct_scalar(node)).replace("_", "")
    return int(digits, 0 if re.search("[bx]", digits) else 10)


def _float(loader: _Loader, node: Any) -> float:
    number = loader.construct_yaml_float(node)
    return read_float(node.value) if node.value.replace(".", "").lstrip("+-").isdecimal() else number


def _array(loader: _Loader, node: Any) -> np.ndarray:
    entries = loader.construct_mapping(node, deep=True)
    if not re.fullmatch(r"bool|u?int\d+|float\d+|str", entries["dtype"]):
        raise ValueError
    return np.array(entries["values"], entries["dtype"]).reshape(entries.get("shape", np.shape(entries["values"])))


def _represent_array(dumper: yaml.SafeDumper, array: np.ndarray) -> yaml.Node:
    entries = {"dtype": "str" if array.dtype.kind == "U" else array.dtype.name, "values": array.tolist()}
    return dumper.represent_mapping(_ARRAY, entries | ({} if array.size else {"shape": list(array.shape)}), True)


def _uncurled(node: Any) -> str:
    """Word processors curl quotes, which YAML then takes for part of the text."""
    text = node.value
    if not set(text[1:]) & set(_CURLY_QUOTES):
        raise _RefusalError('a curly quote is not closed. Use straight quotes (").', node.start_mark)
    return text[1:-1] if text[-1] in _CURLY_QUOTES else text


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader`, or a reader of YAML 1.1, would take for something else."""


_Loader.add_constructor(_INT, _integer)
_Loader.add_constructor(_FLOAT, _float)
_Loader.add_constructor(_CURLY, lambda _, node: _uncurled(node))
_Loader.add_constructor(_TUPLE, lambda loader, node: tuple(loader.construct_sequence(cast(Any, node), deep=True)))
_Loader.add_constructor(_ARRAY, _array)
_Loader.add_constructor(_PATH, lambda _, node: Path(node.value))
_Dumper.add_representer(MaybeThousands, lambda dumper, number: dumper.represent_float(float(number)))
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(_TUPLE, items, flow_style=True))
_Dumper.add_representer(np.ndarray, _represent_array)
_Dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_scalar(_PATH, str(path)))
for _dialect in (_Loader, _Dumper):
    for _tag, _pattern in _SCHEMA.items():
        _dialect.add_implicit_resolver(_tag, re.compile(rf"({_pattern})\Z", re.ASCII | re.DOTALL), None)


def parse(text: str, origin: object) -> Any:
    check_size(len(text), MOST_CHARACTERS, origin)
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem if isinstance(error, _RefusalError) else f"{error.problem}. {_hint(text, error)}"
        raise InputError(f"{origin}{line}: {problem}") from error
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {str(error).splitlines()[0]}. Save it as plain text.") from error


def _hint(text: str, error: yaml.MarkedYAMLError) -> str:
    if "double-quoted" in (error.context or "") and "\\" in text:
        return "Put a Windows path in single quotes, or write it with /."
    if re.search("[\t\xa0]", re.sub("#.*", "", text)):
        return "Use plain spaces, not tabs or no-break spaces."
    if "but got '['" in (error.problem or ""):
        return "Put a name that has brackets in quotes, as in 'Q[1]'."
    if "single document" in (error.context or ""):
        return "Keep one YAML document, or remove the --- between them."
    if re.match(r"\s*+\w[^:\n]*\n", text):
        return "If the first line is a title, start it with #. Otherwise write it as KEY: VALUE."
    return "Correct the YAML there."


def dump(content: object) -> str:
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    parse(text, "The config")  # a run whose config is past a limit could never be opened again
    return text


def inline(value: object) -> str:
    """One value on one line, as a flag takes it."""
    listed = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=MOST_CHARACTERS)
    return listed.strip()[1:-1]
