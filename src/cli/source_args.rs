//! The flags that choose a source.
