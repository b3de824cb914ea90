"""What every target shares of writing and compiling LLVM IR."""
