"""The CPU device, which executes PTX a warp at a time.

Each form of instruction (`add.s32` of a register and a constant, say) is compiled once, by LLVM, to a function that
works on 32 lanes and then jumps to the next. A kernel is a list of such functions with their operands, so its first
call costs only the forms that are new.
"""
