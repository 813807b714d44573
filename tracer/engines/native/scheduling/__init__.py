"""From one loop nest for each array to few nests, spread over lanes and threads. Each step maps IR to IR."""

from tracer.engines.native.ir import Block
from tracer.engines.native.scheduling.fusion import fuse
from tracer.engines.native.scheduling.nests import contract, simplify
from tracer.engines.native.scheduling.spreading import spread


def schedule(block: Block) -> Block:
    return spread(contract(simplify(fuse(block))))
