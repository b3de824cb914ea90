"""The formula: an estimate of a schedule's time on a CPU, made without lowering it."""
