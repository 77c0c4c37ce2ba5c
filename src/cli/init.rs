//! `trueup init`
