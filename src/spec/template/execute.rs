//! Executes a template's tree, within limits on its work, its depth and its output.

use super::format;
use super::functions::{self, RenderState};
use super::parse::{Node, Operand, Pipeline, Template, Term};
use super::rendering::{RenderOutcome, Rendering, TemplateInputs};
use super::value::{NODE_BYTES, Value, check_size};

/// How deeply blocks, parentheses and calls of defined templates may nest, counted together.
const MAX_DEPTH: usize = 150;

type EvalResult<T = Value> = Result<T, String>;

enum Flow {
    Next,
    Break,
    Continue,
}

pub fn run(template: &Template, inputs: &TemplateInputs) -> Rendering {
    let mut executor = Executor {
        template,
        state: RenderState::new(inputs),
        variables: vec![("$", Value::Nil)],
        out: Vec::new(),
        line: 1,
        depth: 0,
    };
    let ended = executor.list(&template.body, &Value::Nil);
    // A blocked template kept running only to find what else it reads, so its output and errors do
    // not count.
    let outcome = executor.state.blocked_by.take().unwrap_or_else(|| match ended {
        Ok(_) => RenderOutcome::Rendered(executor.out),
        Err(why) => RenderOutcome::Failed(format!("line {}: {why}", executor.line)),
    });
    Rendering { reads: std::mem::take(&mut executor.state.reads), outcome }
}

struct Executor<'a> {
    template: &'a Template<'a>,
    state: RenderState<'a>,
    variables: Vec<(&'a str, Value)>,
    out: Vec<u8>,
    line: usize,
    depth: usize,
}

impl<'a> Executor<'a> {
    fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> EvalResult<T>) -> EvalResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(format!("templates call each other deeper than the limit of {MAX_DEPTH}"));
        }
        self.state.spend(NODE_BYTES)?;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn write(&mut self, bytes: &[u8]) -> EvalResult<()> {
        self.state.spend(NODE_BYTES + bytes.len())?;
        self.out.extend_from_slice(bytes);
        check_size(self.out.len(), 1)
    }

    fn list(&mut self, nodes: &'a [Node], dot: &Value) -> EvalResult<Flow> {
        self.deeper(|this| {
            let (outer, mut flow) = (this.variables.len(), Flow::Next);
            for node in nodes {
                flow = this.node(node, dot)?;
                if !matches!(flow, Flow::Next) {
                    break;
                }
            }
            this.variables.truncate(outer);
            Ok(flow)
        })
    }

    fn node(&mut self, node: &'a Node, dot: &Value) -> EvalResult<Flow> {
        match node {
            Node::Text(text) => self.write(text.as_bytes())?,
            Node::Print(pipeline) => match self.pipeline(pipeline, dot)? {
                _ if !pipeline.variables.is_empty() => {}
                Value::Nil => self.write(b"<no value>")?,
                value => {
                    self.state.spend(value.checked_size()?)?;
                    self.write(&format::plain(&value))?;
                }
            },
            Node::Choice { sets_dot, arms, otherwise } => {
                let (outer, mut chosen) = (self.variables.len(), (otherwise, dot.clone()));
                for (condition, body) in arms {
                    let value = self.pipeline(condition, dot)?;
                    if value.is_true() {
                        chosen = (body, if *sets_dot { value } else { chosen.1 });
                        break;
                    }
                }
                let flow = self.list(chosen.0, &chosen.1);
                self.variables.truncate(outer);
                return flow;
            }
            Node::Range { over, body, otherwise } => {
                let outer = self.variables.len();
                let has_run = self.range(over, body, dot)?;
                let flow = if has_run { Ok(Flow::Next) } else { self.list(otherwise, dot) };
                self.variables.truncate(outer);
                return flow;
            }
            Node::Call { line, name, argument } => {
                self.line = *line;
                let argument = argument.as_ref().map(|it| self.pipeline(it, dot)).transpose()?;
                self.call_defined(name, argument.unwrap_or(Value::Nil))?;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn call_defined(&mut self, name: &[u8], dot: Value) -> EvalResult<()> {
        let body =
            self.template.definitions.get(name).ok_or("no template of that name is defined")?;
        let outer = std::mem::replace(&mut self.variables, vec![("$", dot.clone())]);
        let ended = self.list(body, &dot);
        self.variables = outer;
        ended.map(drop)
    }

    /// Runs a `range` loop, and returns whether its body ran at all.
    fn range(&mut self, over: &'a Pipeline, body: &'a [Node], dot: &Value) -> EvalResult<bool> {
        let pairs: Box<dyn Iterator<Item = (Value, Value)>> = match self.pipeline(over, dot)? {
            Value::Nil => return Ok(false),
            Value::List(items) => {
                Box::new((0..items.len()).map(move |at| (Value::Int(at as i64), items[at].clone())))
            }
            Value::Map(map) => {
                let entries = map.entries.borrow().clone();
                self.state.spend(entries.keys().map(|key| NODE_BYTES + key.len()).sum())?;
                Box::new(entries.into_iter().map(|(key, item)| (key.into(), item)))
            }
            Value::Int(count) if over.variables.len() < 2 => {
                Box::new((0..count).map(|at| (at.into(), at.into())))
            }
            other => return Err(format!("`range` cannot go over a {}", other.kind())),
        };
        let mut has_run = false;
        for (key, item) in pairs {
            has_run = true;
            for (name, value) in over.variables.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = value;
            }
            if matches!(self.list(body, &item)?, Flow::Break) {
                break;
            }
        }
        Ok(has_run)
    }

    fn variable(&mut self, name: &str) -> EvalResult<&mut Value> {
        let at = self.variables.iter().rposition(|(own, _)| *own == name);
        let at = at.ok_or_else(|| format!("undefined variable `{name}`"))?;
        self.state.spend(self.variables.len() - at)?;
        Ok(&mut self.variables[at].1)
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Value) -> EvalResult {
        self.deeper(|this| {
            let mut piped = None;
            for command in &pipeline.commands {
                this.line = pipeline.line;
                if let (Term::Constant(Value::Nil), None) = (&command[0].term, &piped) {
                    return Err("nil is not a command".into());
                }
                piped = Some(this.invoke(&command[0], &command[1..], piped, dot)?);
            }
            let value = piped.unwrap_or(Value::Nil);
            for name in &pipeline.variables {
                match pipeline.assigns {
                    true => *this.variable(name)? = value.clone(),
                    false => this.variables.push((name, value.clone())),
                }
            }
            Ok(value)
        })
    }

    fn arguments(
        &mut self,
        written: &'a [Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> EvalResult<Vec<Value>> {
        written.iter().map(|it| self.invoke(it, &[], None, dot)).chain(piped.map(Ok)).collect()
    }

    /// Evaluates an operand. The arguments go to its last field or, if it has no fields, to its
    /// function.
    fn invoke(
        &mut self,
        operand: &'a Operand,
        written: &'a [Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> EvalResult {
        self.state.spend(NODE_BYTES * (1 + operand.fields.len()))?;
        let mut value = match &operand.term {
            Term::Function(name) if operand.fields.is_empty() => {
                return self.call(name, written, piped, dot);
            }
            Term::Function(name) => self.call(name, &[], None, dot)?,
            Term::Constant(value) => value.clone(),
            Term::Dot => dot.clone(),
            Term::Variable(name) => self.variable(name)?.clone(),
            Term::Nested(pipeline) => self.pipeline(pipeline, dot)?,
        };
        let Some((last, path)) = operand.fields.split_last() else {
            return match written.is_empty() && piped.is_none() {
                true => Ok(value),
                false => {
                    Err(format!("a {} is not a function, and takes no arguments", value.kind()))
                }
            };
        };
        // A field of nil is nil, but only at the start of a chain of fields.
        if matches!(value, Value::Nil) && !self.state.inputs.error_on_missing_key {
            return Ok(value);
        }
        for name in path {
            value = functions::member(&mut self.state, &value, name, Vec::new())?;
        }
        let arguments = self.arguments(written, piped, dot)?;
        functions::member(&mut self.state, &value, last, arguments)
    }

    fn call(
        &mut self,
        name: &str,
        written: &'a [Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> EvalResult {
        if matches!(name, "and" | "or") {
            let mut last = None;
            for operand in written {
                let value = self.invoke(operand, &[], None, dot)?;
                if value.is_true() == (name == "or") {
                    return Ok(value);
                }
                last = Some(value);
            }
            return piped.or(last).ok_or_else(|| format!("{name}: it needs an argument"));
        }
        let arguments = self.arguments(written, piped, dot)?;
        if name != "executeTemplate" {
            return functions::call(&mut self.state, name, arguments);
        }
        let ([Value::Text(defined)] | [Value::Text(defined), _]) = &arguments[..] else {
            return Err("executeTemplate: it takes a name, and at most one value".into());
        };
        let outer = std::mem::take(&mut self.out);
        let ended = self.call_defined(defined, arguments.get(1).cloned().unwrap_or(Value::Nil));
        ended.and(Ok(std::mem::replace(&mut self.out, outer).into()))
    }
}
