//! Evaluates expressions as Nomad does, within the bounds in `limits`.
//!
//! Expressions nest, so the methods of `Evaluator` in `expression`, `call`, `names` and `operators`
//! call each other.

mod call;
mod definitions;
mod error;
mod evaluator;
mod expression;
mod names;
mod operators;
mod scope;
mod taint;
mod type_expr;

pub use definitions::Definitions;
pub use error::{EvalError, EvalResult};
pub use evaluator::Evaluator;
pub use expression::TemplateOutput;
pub use scope::Scope;
pub use taint::Taint;
pub use type_expr::{AnyType, type_of_expr};
