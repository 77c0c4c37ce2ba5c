//! `trueup doctor`
