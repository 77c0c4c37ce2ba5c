//! Keeps `completions/` and `man/` in step with the command line.
