"""Round subnormal results to zero.

A moment whose gradient has stopped decays to a subnormal number and stays there, since 0.9 times
the smallest few rounds back to themselves. Intel's cores take over a hundred cycles for each.
"""

from ranvier.backends.llvm.code import Code

_FLUSH_TO_ZERO = 1 << 15


def flushing(body: Code) -> Code:
    """A function that runs another of one pointer, and leaves its thread's mode as it was."""
    module = body.module
    if not module.target.triple.startswith("x86_64"):
        return body
    for name in ("stmxcsr", "ldmxcsr"):
        module.declarations[f"declare void @llvm.x86.sse.{name}(ptr)"] = None
    code = Code(module, ["ptr"])
    before, during = code.get("alloca i32"), code.get("alloca i32")
    code.do(f"call void @llvm.x86.sse.stmxcsr(ptr {before})")
    mode = code.get(f"or i32 {code.get(f'load i32, ptr {before}')}, {_FLUSH_TO_ZERO}")
    code.do(f"store i32 {mode}, ptr {during}")
    code.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {during})")
    # Within one function, LLVM may move arithmetic across a change of mode.
    code.do(f"call void @{module.define(body)}(ptr {code.parameters[0]})")
    code.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {before})")
    return code
