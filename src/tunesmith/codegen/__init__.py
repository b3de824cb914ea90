"""From the loop IR to LLVM IR, and from there to object code."""
