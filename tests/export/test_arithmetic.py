import random
import subprocess

import kernellab as kl
from kernellab.export import arithmetic
from kernellab.launch.expressions import parse

NONE = -(2**63)
BINARY = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "and", "or"]


def expression(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "0", "1", "3", "7", "True"])
    x, y, z = (f"({expression(rng, rng.randrange(depth))})" for _ in range(3))
    forms = [f"{x} {operator} {y}" for operator in BINARY] + [f"{x} {operator} ({y} % 4)" for operator in ("**", "<<")]
    forms += [f"-{x}", f"~{x}", f"not {x}", f"+{x}", f"{x} >> {y}", f"{x} < {y} <= {z}", f"{x} if {y} else {z}"]
    return rng.choice([*forms, f"ceil_div({x}, {y})", f"min({x}, {y}, {z})", f"max({x}, {y})", f"{x} or {y} or {z}"])


def in_c(cases, build, folder):
    lines = []
    for text, a, b in cases:
        (code,) = arithmetic.translate(parse(text), lambda reference: reference.name)
        lines.append(f'a = {a}; b = {b}; printf("%lld\\n", (long long)({code}));')
    body = "\n".join(lines)
    head = f"#include <stdint.h>\n#include <stdio.h>\n{arithmetic.definitions(body)}"
    (folder / "a.c").write_text(f"{head}\nint main(void) {{ volatile int64_t a, b;\n{body}\n(void)a; (void)b; }}")
    assert build("gcc", "-fsanitize=undefined", "-fno-sanitize-recover", "a.c") == (0, "")
    return [int(line) for line in subprocess.check_output([folder / "a.out"]).split()]


def in_python(text, a, b):
    try:
        return int(parse(text).evaluate(lambda reference: {"a": a, "b": b}[reference.name])[0])
    except kl.LaunchError:
        return NONE


def test_c_gives_what_python_gives(build, tmp_path):
    rng = random.Random(0)
    cases = [(expression(rng, 3), rng.randint(-40, 40), rng.randint(-9, 9)) for _ in range(1000)]
    assert in_c(cases, build, tmp_path) == [in_python(*case) for case in cases]


def test_an_overflow_has_no_value_unless_its_branch_is_not_taken(build, tmp_path):
    texts = ["a * a", "a + a", "0 - a - a - 1", "a << 1", "3 ** b", "(a + a) / 4", "ceil_div(a, 2)", "b or a * a"]
    assert in_c([(text, 2**62, 40) for text in texts], build, tmp_path) == [*[NONE] * 6, 2**61, 40]
