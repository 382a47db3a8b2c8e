"""Lists: a header of a length and a pointer, both on the heap."""

from qdlab.compilers.gpu_kernel.code import BOOL, INT, NONE, Code, Outside, Value, element_of, ir_type
from qdlab.languages.llvm.layout import bits


def element(code: Code, items: Value) -> str:
    if (kind := element_of(items.type)) is None:
        raise Outside(code.line, f"A list is needed here, and this is a `{items.type}`")
    return kind


def _bytes(code: Code, kind: str, count: Value) -> Value:
    return code.get(INT, f"mul {count}, {-(-bits(ir_type(kind)) // 8)}")


def _data_field(code: Code, items: Value) -> str:
    return code.get(INT, f"getelementptr {{ i64, ptr }}, {items}, i32 0, i32 1").text


def new(code: Code, kind: str, count: Value) -> Value:
    if kind == NONE:
        raise Outside(code.line, "A list cannot hold `None`")
    items = code.get(f"list[{kind}]", "call ptr @malloc(i64 16)")
    data = code.get(INT, f"call ptr @malloc({_bytes(code, kind, count)})")
    code.do(f"store {count}, {items}")
    code.do(f"store ptr {data.text}, ptr {_data_field(code, items)}")
    return items


def length(code: Code, items: Value) -> Value:
    element(code, items)
    return code.get(INT, f"load i64, {items}")


def address(code: Code, items: Value, index: Value) -> str:
    kind, data = element(code, items), code.get(INT, f"load ptr, ptr {_data_field(code, items)}")
    return code.get(INT, f"getelementptr {ir_type(kind)}, ptr {data.text}, {index}").text


def item(code: Code, items: Value, index: Value) -> Value:
    kind = element(code, items)
    return code.get(kind, f"load {ir_type(kind)}, ptr {address(code, items, index)}")


def from_end(code: Code, items: Value, index: Value) -> Value:
    """A negative index counts from the end."""
    if index.text.isdecimal():
        return index
    wrapped = code.get(INT, f"add {index}, {length(code, items).text}")
    return code.get(INT, f"select {code.get(BOOL, f'icmp slt {index}, 0')}, {wrapped}, {index}")


def append(code: Code, items: Value, value: Value) -> None:
    count, field = length(code, items), _data_field(code, items)
    longer, old = code.get(INT, f"add {count}, 1"), code.get(INT, f"load ptr, ptr {field}")
    data = code.get(INT, f"call ptr @realloc(ptr {old.text}, {_bytes(code, value.type, longer)})")
    code.do(f"store ptr {data.text}, ptr {field}")
    code.do(f"store {longer}, {items}")
    code.do(f"store {value}, ptr {address(code, items, count)}")


def repeated(code: Code, items: Value, times: Value) -> Value:
    count = length(code, items)
    times = code.get(INT, f"call i64 @llvm.smax.i64({times}, i64 0)")
    made = new(code, element(code, items), total := code.get(INT, f"mul {count}, {times.text}"))
    with code.counting(total) as (index, _, _):
        value = item(code, items, code.get(INT, f"urem {index}, {count.text}"))
        code.do(f"store {value}, ptr {address(code, made, index)}")
    return made
