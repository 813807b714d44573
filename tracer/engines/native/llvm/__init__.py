"""From the scheduled loop IR to LLVM, and from that to a function that Python can call."""
