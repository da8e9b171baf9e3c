"""The counters that are recorded with Nsight Compute, and what the score reads from them."""

from pathlib import Path

RECORDING = Path(__file__).with_name("recording.csv")
PROBE_RECORDING = Path(__file__).with_name("probes.csv")

_OF_PEAK = "pct_of_peak_sustained_elapsed"  # over the whole launch, so an idle SM counts as zero

# The recording's columns, and Nsight Compute's names for them.
METRICS = {
    "ncu_ns": "gpu__time_duration.sum",
    "blocks": "launch__grid_size",
    "registers": "launch__registers_per_thread",
    "waves": "launch__waves_per_multiprocessor",
    "occupancy_pct": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "cycles": "sm__cycles_elapsed.max",
    "active_cycles_min": "sm__cycles_active.min",
    "active_cycles_avg": "sm__cycles_active.avg",
    "active_cycles_max": "sm__cycles_active.max",
    # How busy each unit is
    "dram_pct": f"dram__throughput.avg.{_OF_PEAK}",
    "l2_pct": f"lts__throughput.avg.{_OF_PEAK}",
    "l1_pct": f"l1tex__throughput.avg.{_OF_PEAK}",
    "shared_pct": f"l1tex__data_pipe_lsu_wavefronts_mem_shared.avg.{_OF_PEAK}",
    "lsu_pct": f"sm__inst_executed_pipe_lsu.avg.{_OF_PEAK}",
    "issue_pct": f"smsp__issue_active.avg.{_OF_PEAK}",
    "fma_pct": f"sm__pipe_fma_cycles_active.avg.{_OF_PEAK}",
    "fma_heavy_pct": f"sm__pipe_fmaheavy_cycles_active.avg.{_OF_PEAK}",
    "fp64_pct": f"sm__pipe_fp64_cycles_active.avg.{_OF_PEAK}",
    "alu_pct": f"sm__pipe_alu_cycles_active.avg.{_OF_PEAK}",
    "xu_pct": f"sm__inst_executed_pipe_xu.avg.{_OF_PEAK}",
    "tensor_pct": f"sm__pipe_tensor_cycles_active.avg.{_OF_PEAK}",
    "atomic_busiest_slice_pct": f"lts__d_atomic_input_cycles_active.max.{_OF_PEAK}",
    # Instructions
    "warp_instructions": "smsp__inst_executed.sum",
    "thread_instructions": "smsp__thread_inst_executed.sum",
    "thread_instructions_predicated_on": "smsp__thread_inst_executed_pred_on.sum",
    "tensor_instructions": "sm__inst_executed_pipe_tensor.sum",
    "fadd": "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum",
    "fmul": "smsp__sass_thread_inst_executed_op_fmul_pred_on.sum",
    "ffma": "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum",
    "dadd": "smsp__sass_thread_inst_executed_op_dadd_pred_on.sum",
    "dmul": "smsp__sass_thread_inst_executed_op_dmul_pred_on.sum",
    "dfma": "smsp__sass_thread_inst_executed_op_dfma_pred_on.sum",
    # Memory traffic
    "load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "wavefronts": "l1tex__data_pipe_lsu_wavefronts.sum",
    "shared_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "l2_bytes": "lts__t_bytes.sum",
    "l2_sectors_from_sms": "lts__t_sectors_srcunit_tex.sum",
    "l2_requests_from_sms": "lts__t_requests_srcunit_tex.sum",
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum",
    "l2_atom_sectors": "lts__t_sectors_srcunit_tex_op_atom.sum",  # atomics whose result is used
    "l2_red_sectors": "lts__t_sectors_srcunit_tex_op_red.sum",  # and those whose result is not
    "shared_atomics": "smsp__inst_executed_op_shared_atom.sum",
    "dram_bytes_read": "dram__bytes_read.sum",
    "dram_bytes_written": "dram__bytes_write.sum",
}

RULE = """\
The bottleneck by the counters is the first of these that applies:
1. atomics, if they are over half of the sectors that the SMs send to L2, and DRAM is under 60% of its peak.
2. The busiest unit, if it is at 60% of its peak or more. Below that, Nsight Compute itself blames latency.
   - fp32 is the FMA pipe, integer the ALU, special the XU, and atomics the busiest of L2's atomic units.
   - L1 is called shared if over half of its wavefronts are for shared memory.
   - All that DRAM moves passes through L2, so L2 gives way to DRAM if that is at least three quarters as busy.
   - Every instruction takes an issue slot, so issue gives way to a unit that is at least three quarters as busy.
3. launch, if the kernel takes under 4 µs.
4. grid, if there are fewer blocks than SMs.
5. imbalance, if the average SM is active for under 60% of the time that the busiest one is.
6. grid, if the blocks fill under half of one wave.
7. latency."""

SATURATED_PCT = 60


def busiest_unit(row, l2_gives_way):
    """The unit's name, and how busy it is as a percentage of its peak."""
    l1_name = "shared" if row.shared_wavefronts > row.wavefronts / 2 else "l1"
    units = {
        "dram": row.dram_pct,
        "l2": row.l2_pct,
        l1_name: row.l1_pct,
        "fp32": row.fma_pct,
        "fp64": row.fp64_pct,
        "integer": row.alu_pct,
        "special": row.xu_pct,
        "tensor": row.tensor_pct,
        "atomics": row.atomic_busiest_slice_pct,
    }
    name = max(units, key=units.get)
    if l2_gives_way and name == "l2" and row.dram_pct >= 0.75 * row.l2_pct:
        return "dram", row.l2_pct
    if units[name] < 0.75 * row.issue_pct:
        return "issue", row.issue_pct
    return name, max(units[name], row.issue_pct)


def bottleneck(row, l2_gives_way=True):
    """Applies RULE to a row of the recording."""
    if row.l2_atom_sectors + row.l2_red_sectors > row.l2_sectors_from_sms / 2 and row.dram_pct < SATURATED_PCT:
        return "atomics"
    unit, busy_pct = busiest_unit(row, l2_gives_way)
    if busy_pct >= SATURATED_PCT:
        return unit
    if row.time_us < 4:
        return "launch"
    if row.blocks < row.sm_count:
        return "grid"
    if row.active_cycles_avg < 0.6 * row.active_cycles_max:
        return "imbalance"
    if row.waves < 0.5:
        return "grid"
    return "latency"


def flops(row):
    """The FLOPs in single and double precision. Those of the tensor cores are not among them."""
    return row.fadd + row.fmul + row.dadd + row.dmul + 2 * (row.ffma + row.dfma)


def unpredicated_lane_efficiency(row):
    """Nsight Compute's other measure, in which only a branch makes a lane idle."""
    return row.thread_instructions / (32 * row.warp_instructions)


def lane_efficiency(row):
    """The share of lanes that do an instruction's work. A lane that is predicated off does none."""
    return row.thread_instructions_predicated_on / (32 * row.warp_instructions)
