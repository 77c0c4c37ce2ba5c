//! Expands `dynamic` blocks.

use super::Reader;
use crate::spec::jobspec::eval::Scope;
use crate::spec::jobspec::from_value::FromValue;
use crate::spec::jobspec::syntax::{Attribute, Block, ExprKind, Name};
use crate::spec::jobspec::value::Value;

impl Reader<'_> {
    /// Returns the blocks that `dynamic` expands to, or `None` after reporting an error.
    pub(super) fn expand(&self, dynamic: &Block) -> Option<Vec<(Block, Scope)>> {
        let (evaluator, name) = (self.evaluator, dynamic.expanded_name());
        let mut reader = Reader::of_block(evaluator, dynamic, self.scope.clone());
        let (for_each, labels) = (reader.attribute("for_each"), reader.attribute("labels"));
        let iterator = match reader.attribute("iterator").map(|it| it.value) {
            None => name.text.clone(),
            Some(expr) => match expr.kind {
                ExprKind::Reference(it) if it.keys.is_empty() => it.root,
                ExprKind::Literal(Value::String(text)) if dynamic.body.is_json => text.to_string(),
                _ => {
                    reader.report(
                        evaluator.error(expr.span, "`iterator` must be a name without quotes"),
                    );
                    String::new()
                }
            },
        };
        let content = reader.instances("content", 0);
        if reader.finish().is_broken {
            return None;
        }
        let (Some(for_each), [(content, _)]) = (for_each, &content[..]) else {
            let message = "`dynamic` needs `for_each` and one `content` block";
            evaluator.report(evaluator.error(dynamic.header(), message));
            return None;
        };
        let expand = || {
            let pairs = evaluator.eval_as(&for_each.value, &self.scope, Value::pairs)?;
            evaluator.count_dynamic_blocks(pairs.len(), for_each.value.span)?;
            let instance = |(key, value)| {
                let element = Value::object([("key".into(), key), ("value".into(), value)]);
                let scope = self.scope.with(&iterator, element);
                let read = |it: &Attribute| {
                    evaluator.eval_as(&it.value, &scope, Vec::<String>::from_value)
                };
                let labels = labels.as_ref().map(read).transpose()?.into_iter().flatten();
                let labels = labels.map(|text| Name { text, span: name.span }).collect();
                Ok((Block { name: name.clone(), labels, body: content.body.clone() }, scope))
            };
            pairs.into_iter().map(instance).collect()
        };
        evaluator.or_report(expand())
    }
}
