//! Flink's expressions and functions, on Arrow arrays.
