"""Job files that only the benchmarks run. Each stands alone, as a user's would."""
