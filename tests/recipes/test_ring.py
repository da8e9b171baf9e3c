"""Every ring's kernel has a deadline of its own: it leaves when it has been idle."""

import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernellab as kl
from kernellab.devices.started import wait_until

SQUARE = "__device__ int square(int x) { return x * x; }"
TOTAL = "__device__ void handler(int x, long long& reply, long long& total) { reply = total += x; }"
SCALAR_PTX = """.version 7.0
.target sm_70
.address_size 64
.func (.param .u32 result) square(.param .u32 x) {
    .reg .u32 %r;
    ld.param.u32 %r, [x];
    {{BODY}}
    st.param.u32 [result], %r;
    ret;
}"""
POINTER_PTX = """.func square(.reg .u64 %message, .reg .u64 %reply) {
    .reg .u32 %r;
    ld.u32 %r, [%message];
    {{BODY}}
    st.u32 [%reply], %r;
    ret;
}"""


def total(**options):
    return kl.Ring(TOTAL, message="int32", reply="int64", state="int64", **options)


@pytest.mark.parametrize(
    "handler",
    [
        SQUARE,
        "__device__ int one() { return 1; }\n__device__ Reply handle(const Message& x) { return x * x * one(); }",
        "#include <cstdio>\nstatic __device__ void f(const int* x, int* y) { *y = *x * *x; }\nint main() {}",
        "#define count 2\nnamespace a { __device__ int f(int x) { return x * x * count / 2; } }",
        SCALAR_PTX,
        POINTER_PTX,
    ],
    ids=["value", "reference", "pointers", "namespace", "ptx value", "ptx pointers"],
)
def test_each_form_of_handler_replies(handler, device):
    defines = {"BODY": "mul.lo.u32 %r, %r, %r;"} if "{{" in handler else None
    with kl.Ring(handler, message="int32", reply="int32", defines=defines) as ring:
        ring.send(7)
        ring.send([1, 2, 3])
        assert (ring.receive(), ring.receive(3).tolist(), ring.messages_processed) == (49, [1, 4, 9], 4)
    assert not ring.running
    assert ring.control["has_terminated"] == 1


@pytest.mark.parametrize(
    "declared", ["", "struct Message { char op; double xs[3]; }; struct Reply { short a; bool b; };"]
)
def test_records_go_both_ways(declared, device):
    message = np.dtype([("op", "i1"), ("xs", "f8", 3)], align=True)
    handler = declared + "__device__ Reply handler(Message m) { return {short(m.op * m.xs[2]), m.xs[0] > 0}; }"
    with kl.Ring(handler, message, np.dtype([("a", "i2"), ("b", "?")], align=True), 2) as ring:
        ring.send((2, (1, 0, 4)))
        ring.send({"op": 3, "xs": (0, 0, 3)})
        assert [ring.receive().tolist() for _ in range(2)] == [(8, True), (9, False)]
        assert ring.map(np.zeros(5, message))["a"].tolist() == [0] * 5


def test_nothing_is_lost_or_reordered(device):
    count = 1_000_000 if device.kind == "cuda" else 20_000
    messages = np.random.default_rng(0).integers(-1000, 1000, count, dtype="int32")
    with total(capacity=1000) as ring:
        sender = threading.Thread(target=lambda: [ring.send(item) for item in messages.tolist()])
        sender.start()
        one_by_one = [ring.receive() for _ in range(count)]
        sender.join()
        in_bulk = ring.map(messages)
        assert ring.messages_processed == 2 * count
    assert np.array_equal([*one_by_one, *in_bulk], np.tile(messages, 2).cumsum())


def test_a_message_that_meets_the_kernel_leaving_is_handled(device):
    with total(idle_seconds=1e-4) as ring:
        for count in range(1, 1000 if device.kind == "cuda" else 100):
            until = time.perf_counter() + 8e-5 + count * 5e-8
            while time.perf_counter() < until:
                pass
            ring.send(1)
            assert wait_until(lambda count=count: ring.messages_processed == count, 10)


def test_an_idle_ring_leaves_and_comes_back_with_its_state(device, saxpy, xp):
    with total() as ring:
        ring.send(5)
        assert ring.receive() == 5
        assert wait_until(lambda: not ring.running, 10)
        ring.send(2)
        saxpy(1.0, xp.ones(4, "float32"), xp.ones(4, "float32"), 4)  # which loads a module
        assert (ring.receive(), ring.state) == (7, 7)


def test_a_full_ring_pushes_back_and_loses_nothing(device):
    with kl.Ring(SQUARE, "int32", "int32", capacity=2) as ring:
        ring.send([1, 2, 3, 4])
        with pytest.raises(TimeoutError, match=r"is full\. Its replies are waiting"):
            ring.send(5, timeout=0.1)
        with pytest.raises(kl.RingTimeout, match="No reply"):
            ring.receive(5, timeout=0.5)
        ring.send(5)
        assert ring.receive(5).tolist() == [1, 4, 9, 16, 25]


def test_a_paused_ring_keeps_its_messages_for_later(device):
    with total() as ring:
        ring.pause()
        ring.send([1, 2])
        with pytest.raises(kl.RingTimeout, match="paused"):
            ring.receive(timeout=0.05)
        assert (ring.running, ring.active, ring.messages_processed) == (False, False, 0)
        ring.resume()
        assert ring.receive(2).tolist() == [1, 3]


def test_stopping_handles_what_was_sent_and_keeps_the_replies(device):
    with total(capacity=2) as ring:
        ring.send([1, 1, 1, 1])
    assert (ring.receive(4).tolist(), ring.state) == ([1, 2, 3, 4], 4)
    with pytest.raises(kl.LaunchError, match="stopped"):
        ring.send(1)
    ring.stop()


def test_stopping_frees_a_thread_that_waits_for_a_reply(device):
    with ThreadPoolExecutor(1) as pool, total() as ring:
        waiting = pool.submit(ring.receive, timeout=60)
        time.sleep(0.05)
    assert "stopped" in str(waiting.exception())


def test_a_ring_without_replies_can_keep_an_array(device):
    handler = "__device__ void count(unsigned char x, int* bins) { ++bins[x % 4]; }"
    with kl.Ring(handler, "uint8", capacity=8, state=np.array([[10, 0], [0, 0]], "int32")) as ring:
        ring.send(np.arange(101, dtype="uint8"))
        with pytest.raises(kl.LaunchError, match="no `reply`"):
            ring.receive()
    assert ring.state.tolist() == [[36, 25], [25, 25]]


def test_a_ring_ends_when_it_is_dropped_and_at_exit(device):
    ring = total(idle_seconds=30)
    runs = ring._runs
    del ring
    gc.collect()
    assert runs[-1].wait(5)
    code = (
        f"import kernellab as kl; r = kl.Ring({SQUARE!r}, 'i4', 'i4', idle_seconds=60); r.send(3); print(r.receive())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=40)
    assert (done.returncode, done.stdout, done.stderr) == (0, "9\n", "")


def test_a_fault_in_the_handler_is_raised_with_its_line(cpu):
    handler = "__device__ int table[4];\n__device__ int look_up(int i) { return table[i]; }"
    with pytest.raises(kl.KernelFault) as caught, kl.Ring(handler, "int32", "int32") as ring:
        ring.send(4)
        ring.receive()
    assert caught.value.line == 2


@pytest.mark.parametrize("message", [1.5, 2**31, "a", np.zeros(2, "int64"), np.zeros((2, 2), "int32"), [1, None]])
def test_a_message_that_does_not_fit_is_not_sent(message, cpu):
    with kl.Ring(SQUARE, "int32", "int32") as ring:
        with pytest.raises(kl.ArgumentError):
            ring.send(message)
        assert ring.control["input_head"] == 0


@pytest.mark.parametrize(
    ("handler", "options", "says"),
    [
        (SQUARE, {"message": "float32"}, "`message` is float32, but the handler's `int` needs int32"),
        (SQUARE, {"state": "int32"}, r"write Reply square\(Message message, State& state\)"),
        (SQUARE, {"reply": None}, r"write void square\(Message message\)"),
        (SQUARE, {"capacity": 0}, "`capacity`"),
        (SQUARE, {"message": [("a", "i1"), ("b", "f8")]}, "align=True"),
        (SQUARE, {"message": "U3"}, "names no C type"),
        (SQUARE, {"message": ("i4", 3)}, "Put it in a record"),
        (SQUARE, {"name": "cube"}, "The source has square"),
        (SQUARE + SQUARE.replace("square", "other"), {}, "The source has square, other"),
        ("__device__ void f(int x, int y) { y = x; }", {}, "`int y` is a copy"),
        ("\n" + SQUARE.replace("* x", "* y"), {}, 'line 2: error: identifier "y"'),
        ("\n" + POINTER_PTX.replace("{{BODY}}", "add.u32 %r, %q, 1;"), {}, "line 5: error"),
    ],
)
def test_a_ring_that_cannot_work_is_refused(handler, options, says, cpu):
    with pytest.raises(kl.KernelLabError, match=says):
        kl.Ring(handler, **{"message": "int32", "reply": "int32"} | options)


def test_a_cell_can_be_the_handler(shell, device):
    shell.run_cell("%%cuda_kernel --header step.h\n__device__ int handler(int x) { return x + STEP; }").raise_error()
    shell.run_cell('%%cuda_kernel cell --quiet -D STEP=2\n#include "step.h"').raise_error()
    with kl.Ring(shell.user_ns["cell"], "int32", "int32") as ring:
        assert ring.map(range(3)).tolist() == [2, 3, 4]
