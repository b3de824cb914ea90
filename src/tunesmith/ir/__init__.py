"""Expressions, stages and workloads: what is computed, apart from how."""
