"""Read `dataflow.thread`, whose custom syntax no MLIR engine knows, as the function that it stands for.

xdsl parses the head of each thread. The body is left in place for MLIR, so every line keeps its number.
"""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, StringAttr
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from qdlab.errors import SourceError

_MENTION: Final = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*|(?<![\w.#@%!])dataflow\.thread(\.yield)?(?![\w.]|\s*=)')


@irdl_attr_definition
class ThreadDomain(ParametrizedAttribute):
    name = "dataflow.thread_domain"
    kind: StringAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            return [StringAttr(parser.parse_identifier())]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.kind.data}>")


class _Head(NamedTuple):
    text: str
    """The head of the function, with its opening brace."""
    length: int


def _head(text: str) -> _Head:
    """`text` starts after the operation's name."""
    context = Context(allow_unregistered=True)
    context.load_dialect(Builtin)
    context.load_dialect(Dialect("dataflow", [], [ThreadDomain]))
    parser = Parser(context, text)

    def parameter() -> str:
        start = parser.pos
        parser.parse_argument()
        return " ".join(re.sub(r"//.*", "", text[start : parser.pos]).split())

    parser.parse_optional_visibility_keyword()  # a private function that nothing calls would be dead code
    name = parser.parse_symbol_name()
    parser.parse_keyword("domain")
    (domain,) = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_attribute)[:1] or ["unit"]
    parameters = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parameter)
    if parser.parse_optional_keyword("ctrl"):  # the graph's `dataflow.start` stands for it
        parser.parse_comma_separated_list(parser.Delimiter.PAREN, parameter)
    if parser.parse_optional_keyword("iv"):  # one thread of the domain is run, so its coordinates are arguments
        parameters += parser.parse_comma_separated_list(parser.Delimiter.PAREN, parameter)
    parser.parse_optional_attr_dict_with_keyword()
    end = parser.pos + 1
    parser.parse_punctuation("{")
    symbol = name.data if re.fullmatch(r"[A-Za-z_][\w$.]*", name.data) else str(name)
    return _Head(f"func.func @{symbol}({', '.join(parameters)}) attributes {{dataflow.thread = {domain}}} {{", end)


def as_functions(text: str) -> str:
    """Raises SourceError if a thread's head is wrong."""
    pieces, done = list[str](), 0
    for found in _MENTION.finditer(text):
        if found.start() < done or not found[0].startswith("dataflow"):
            continue
        written, end = "func.return", found.end()
        if not found[1]:
            try:
                head = _head(text[end:])
            except ParseError as error:
                line = text.count("\n", 0, end + error.span.start) + 1
                raise SourceError(f"The `dataflow.thread` cannot be read: {error.msg}", line) from None
            except RecursionError:
                raise SourceError(
                    "The head of the `dataflow.thread` nests too deeply", text.count("\n", 0, end) + 1
                ) from None
            written, end = head.text + "\n" * text.count("\n", end, end + head.length), end + head.length
        pieces += (text[done : found.start()], written)
        done = end
    return "".join(pieces) + text[done:]
