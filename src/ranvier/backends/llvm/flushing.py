"""Round subnormal results to zero, for the length of one call.

A moment whose gradient has stopped decays to a subnormal number and stays there, since 0.9 times
the smallest few rounds back to themselves. Intel's cores take over a hundred cycles for each.
"""

from ranvier.backends.llvm.code import Code

FLUSH_TO_ZERO = 1 << 15


def with_mode(body: Code) -> Code:
    """A function of a body's pointer, and of bits to set in x86's control register meanwhile."""
    module, code = body.module, Code(body.module, ["ptr", "i32"])
    arena, bits = code.parameters
    # Within one function, LLVM may move arithmetic across a change of mode.
    call = f"call void @{module.define(body)}(ptr {arena})"
    if not module.target.triple.startswith("x86_64"):
        code.do(call)
        return code
    for name in ("stmxcsr", "ldmxcsr"):
        module.declarations[f"declare void @llvm.x86.sse.{name}(ptr)"] = None
    before, during = code.get("alloca i32"), code.get("alloca i32")
    code.do(f"call void @llvm.x86.sse.stmxcsr(ptr {before})")
    mode = code.get(f"or i32 {code.get(f'load i32, ptr {before}')}, {bits}")
    code.do(f"store i32 {mode}, ptr {during}")
    code.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {during})")
    code.do(call)
    code.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {before})")
    return code
