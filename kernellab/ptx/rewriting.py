"""What rewrites of a kernel share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

from kernellab.ptx.parser import parse
from kernellab.ptx.tree import (
    TYPE_BITS,
    Address,
    Element,
    Function,
    Instruction,
    Name,
    NestedBlock,
    Number,
    PtxModule,
    Statement,
    Variable,
)

_OLDEST_VERSION = (6, 3)  # for activemask
_REGISTER_LIMITS = ("maxnreg", "maxntid", "minnctapersm")


def statements(text: str) -> list[Statement]:
    """Statements to insert. They have line 0, which is how later rewrites know that they are not the user's."""
    return [statement for piece in text.split(";") if piece.strip() for statement in _statement(piece.strip())]


@lru_cache(maxsize=4096)  # most are the same from one access to the next
def _statement(text: str) -> list[Statement]:
    body = parse(f".func f() {{ {text}; }}").functions["f"].body or ()
    return [replace(item, line=0) if isinstance(item, Instruction) else item for item in body]


def each_body(
    body: Iterable[Statement], rewrite: Callable[[list[Statement]], list[Statement]]
) -> tuple[Statement, ...]:
    """Applies a rewrite to a body and to each block inside it."""
    return tuple(
        rewrite(
            [NestedBlock(each_body(item.body, rewrite)) if isinstance(item, NestedBlock) else item for item in body]
        )
    )


def with_functions(module: PtxModule, kernel: str, functions: Iterable[Function], *added: Variable) -> PtxModule:
    """A module of one kernel's rewritten functions, and the variables that they use."""
    used = module.reachable(kernel).variables
    variables = {name: item for name, item in module.variables.items() if item in used}
    kept = {function.name: function for function in functions}
    version = max(_OLDEST_VERSION, tuple(map(int, module.version.split("."))))
    return replace(
        module,
        version=".".join(map(str, version)),
        variables=variables | {item.name: item for item in added},
        functions=kept,
        aliases={alias: name for alias, name in module.aliases.items() if name in kept},
    )


def with_hooks(module: PtxModule, kernel: str, functions: Iterable[Function], hooks: PtxModule) -> PtxModule:
    """The same, with the functions and constants of `hooks`, which the rewritten functions call."""
    functions = list(functions)
    called = {name for function in functions for name in function.mentions} & hooks.functions.keys()
    needed = {function.name for name in called for function in hooks.reachable(name).functions}
    added = [_as_added(item) for item in hooks.functions.values() if item.name in needed]
    constants = [replace(item, line=0) for item in hooks.variables.values() if item.space == "const"]
    return with_functions(module, kernel, [*map(_without_register_limits, functions), *added], *constants)


def _without_register_limits(function: Function) -> Function:
    """Hooks need registers of their own, which a kernel's limits might not leave them."""
    tuning = {name: value for name, value in function.tuning.items() if name not in _REGISTER_LIMITS}
    if not any(item.opcode == "setmaxnreg" for item in function.instructions):
        return replace(function, tuning=tuning)

    def kept(body: list[Statement]) -> list[Statement]:
        return [item for item in body if not (isinstance(item, Instruction) and item.opcode == "setmaxnreg")]

    return replace(function, tuning=tuning, body=each_body(function.body or (), kept))


def _as_added(function: Function) -> Function:
    """With line 0, by which later rewrites know that it is not the user's."""

    def unnumbered(body: list[Statement]) -> list[Statement]:
        return [replace(item, line=0, location=None) if isinstance(item, Instruction) else item for item in body]

    return replace(function, body=each_body(function.body or (), unnumbered), line=0)


def load_address(register: str, operand: Address | Element, function: Function, module: PtxModule) -> str:
    """PTX that puts an operand's address, in its own space, into a 64-bit register."""
    name = (operand.array if isinstance(operand, Element) else operand.base) or ""
    base = function.variable(name) or module.variables.get(name)
    if isinstance(operand, Element):
        assert base is not None
        start = f"mov.u64 {register}, {base.name};"
        if isinstance(operand.index, Number):
            return f"{start} add.s64 {register}, {register}, {operand.index.value * base.itemsize};"
        return f"{start} {_scaled(register, operand.index, base.itemsize)}"
    if base is not None and base.space == "reg" and TYPE_BITS[base.type] < 64:
        start = f"cvt.s64.s{TYPE_BITS[base.type]} {register}, {operand.base};"
    else:
        start = f"mov.u64 {register}, {operand.base or 0};"
    return f"{start} add.s64 {register}, {register}, {operand.offset};"


def _scaled(register: str, index: Name, size: int) -> str:
    return f"""mad.wide.s32 {register}, {index.text}, {size}, {register};
        add.s64 {register}, {register}, {index.offset * size};"""


def maps_shared(functions: Iterable[Function]) -> bool:
    """Whether a kernel may have addresses in the shared memory of its cluster's other blocks."""
    instructions = (item for function in functions for item in function.instructions)
    return any(item.opcode == "mapa" or "shared::cluster" in item.modifiers for item in instructions)


def to_own_block(address: str, registers: tuple[str, str, str, str], *, is_generic: bool) -> str:
    """PTX that moves an address from the shared memory of any block of the cluster to the same place in this block's.

    It fills two 32-bit registers and a predicate: with that block's rank, with this block's, and with whether the
    address was moved. One that is in no block's shared memory is not. The last register is a spare predicate.
    """
    rank, own_rank, is_moved, spare = registers
    space = "" if is_generic else ".shared::cluster"
    text = f"""getctarank{space}.u64 {rank}, {address}; mov.u32 {own_rank}, %cluster_nctarank;
        setp.lt.u32 {is_moved}, {rank}, {own_rank};"""
    if is_generic:
        text += f"isspacep.shared::cluster {spare}, {address}; and.pred {is_moved}, {is_moved}, {spare};"
    return f"{text} mov.u32 {own_rank}, %cluster_ctarank; @{is_moved} mapa{space}.u64 {address}, {address}, {own_rank};"


def thread_and_block(thread: str, block: str) -> str:
    """PTX that puts the thread's number in its block into a 32-bit register, and the block's into a 64-bit one."""
    x, y, z, n, m = (f"{thread}_{name}" for name in "xyznm")

    def read(index: str, count: str) -> str:
        sources = (f"%{index}.x", f"%{index}.y", f"%{index}.z", f"%{count}.x", f"%{count}.y")
        moves = "".join(f"mov.u32 {to}, {source};" for to, source in zip((x, y, z, n, m), sources, strict=True))
        return f"{moves} mad.lo.u32 {y}, {z}, {m}, {y};"

    return f""".reg .u32 {x}, {y}, {z}, {n}, {m}; {read("tid", "ntid")} mad.lo.u32 {thread}, {y}, {n}, {x};
        {read("ctaid", "nctaid")} cvt.u64.u32 {block}, {x}; mad.wide.u32 {block}, {y}, {n}, {block};"""
