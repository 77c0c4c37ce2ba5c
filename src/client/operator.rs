//! The calls for members, nodes and tokens.
