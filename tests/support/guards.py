"""Native code between guard regions."""

import numpy as np

from ranvier.backends.llvm import NativeExecutable

GUARD = 4096


class Guarded(NativeExecutable):
    """Surrounds all that native code may write with guard bytes, and fills it with NaN."""

    def allocate(self, shape, dtype):
        size = int(np.prod(shape)) * dtype.itemsize
        block = np.full(size + 2 * GUARD, 0xFF, np.uint8)
        block[:GUARD] = block[-GUARD:] = 0xA5
        self.__dict__.setdefault("blocks", []).append(block)
        return block[GUARD:-GUARD].view(dtype).reshape(shape)

    def _run(self, args):
        outputs = super()._run(args)
        for block in self.blocks:
            assert (block[:GUARD] == 0xA5).all()
            assert (block[-GUARD:] == 0xA5).all()
        return outputs
