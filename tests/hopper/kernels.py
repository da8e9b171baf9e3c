"""What the Hopper tests' kernels share. Each wait gives up after two seconds, so that none can hang a GPU."""

import re
from pathlib import Path

import nbformat

HELPERS = r"""#include <cuda.h>
#define INLINE __device__ __forceinline__
typedef unsigned long long Word;
INLINE unsigned at(const void* p) { return __cvta_generic_to_shared(p); }
INLINE Word now() { Word t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; }
INLINE void fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
INLINE void init(Word& b, int n) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(&b)), "r"(n) : "memory");
}
INLINE void arrive(Word& b) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(&b)) : "memory"); }
INLINE void expect(Word& b, int n) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at(&b)), "r"(n) : "memory");
}
INLINE void wait(Word& b, int parity) {
    unsigned done;
    const Word deadline = now() + 2000000000;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(at(&b)), "r"(parity) : "memory");
    while (!done && now() < deadline);
}
INLINE void commit_and_wait() { asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory"); }
#define LOAD "shared::cluster.global.mbarrier::complete_tx::bytes"
#define MAP const __grid_constant__ CUtensorMap
"""


def course_matmul():
    """The course's pipelined kernel, with four stages, and its headers in one text."""
    cells = nbformat.read(Path(__file__).parents[2] / "notebooks" / "12-hopper.ipynb", 4).cells
    wanted = [cell.source for cell in cells if re.search(r"--header (tma|warpgroups)|\) pipelined\(", cell.source)]
    return re.sub(r'(?m)^(%%|#include ").*', "", "\n".join(wanted)).replace("#define STAGES 2", "#define STAGES 4")
