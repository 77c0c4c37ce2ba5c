//! Finding the faults that stop a template before it renders anything.

use gotmpl::TemplateError;
use gotmpl::parse::{BranchNode, DefineNode, Expr, ListNode, Node, Parser, PipeNode};

/// Go's own, then consul-template's, apart from those with one of `FUNCTION_PREFIXES`.
pub const FUNCTIONS: &str = "and call eq ge gt html index js le len lt ne not or print printf \
    println slice urlquery \
    add base64Decode base64Encode base64URLDecode base64URLEncode byKey byMeta byTag caLeaf \
    caRoots connect contains containsAll containsAny containsNone containsNotAll datacenters \
    divide env envOrDefault executeTemplate explode explodeMap exportedServices file \
    hmacSHA256Hex importedServices in indent join key keyExists keyOrDefault loop ls maximum \
    md5sum mergeMap mergeMapWithOverride minimum modulo multiply mustEnv node nodes nomadService \
    nomadServices nomadVar nomadVarExists nomadVarList nomadVarListSafe parseBool parseFloat \
    parseInt parseJSON parseUint parseYAML partitions peerings pkiCert plugin regexMatch \
    regexReplaceAll replaceAll safeLs safeTree scratch secret secrets service services sha256Hex \
    sockaddr split splitToMap subtract timestamp toJSON toJSONPretty toLower toTOML toTitle \
    toUnescapedJSON toUnescapedJSONPretty toUpper toYAML tree trim trimPrefix trimSpace \
    trimSuffix writeToFile";
const FUNCTION_PREFIXES: [&str; 2] = ["sprig_", "spew_"];

/// gotmpl takes the end of the text for an `end`, and stops at a spare one. In a balanced template,
/// this mark after the text comes out as the last thing at the top level.
const END_MARK: &str = "\0end\0";

#[derive(Debug, PartialEq)]
pub struct Fault {
    /// Counted from 1.
    pub line: usize,
    pub problem: Problem,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Syntax(String),
    #[error("this action has no `end`")]
    Unclosed,
    #[error("an `end` or `else` here or below closes nothing")]
    SpareEnd,
    #[error("unknown function `{0}`")]
    UnknownFunction(String),
    #[error("undefined variable `{0}`")]
    UndefinedVariable(String),
}

/// The first fault in a template.
pub fn check(text: &str, (left, right): (&str, &str)) -> Result<(), Fault> {
    if !text.contains(left) {
        return Ok(());
    }
    let marked = format!("{text}{END_MARK}");
    let (main, definitions) =
        Parser::new(&marked, left, right).and_then(Parser::parse).map_err(|error| match error {
            TemplateError::Parse { line, message, .. }
            | TemplateError::Lex { line, message, .. } => {
                Fault { line, problem: Problem::Syntax(message) }
            }
            other => Fault { line: 1, problem: Problem::Syntax(other.to_string()) },
        })?;
    if !matches!(main.nodes.last(), Some(Node::Text(last)) if last.text.ends_with(END_MARK)) {
        return Err(unbalanced(&main, &definitions));
    }
    let mut bodies =
        [&main].into_iter().chain(definitions.iter().map(|definition| &definition.body));
    bodies.try_for_each(|body| Names { variables: vec!["$"] }.list(body))
}

fn unbalanced(main: &ListNode, definitions: &[DefineNode]) -> Fault {
    fn holds_mark(list: &ListNode) -> bool {
        match list.nodes.last() {
            Some(Node::Text(last)) => last.text.ends_with(END_MARK),
            Some(Node::If(it) | Node::Range(it) | Node::With(it)) => {
                holds_mark(it.else_body.as_ref().unwrap_or(&it.body))
            }
            _ => false,
        }
    }
    let line = match main.nodes.last() {
        Some(Node::If(it) | Node::Range(it) | Node::With(it)) => it.pos.line,
        Some(Node::Text(it)) => it.pos.line,
        Some(Node::Action(it)) => it.pos.line,
        _ => 1,
    };
    let (line, problem) = match definitions.iter().find(|definition| holds_mark(&definition.body)) {
        Some(definition) => (definition.pos.line, Problem::Unclosed),
        None => (line, if holds_mark(main) { Problem::Unclosed } else { Problem::SpareEnd }),
    };
    Fault { line, problem }
}

/// The variables in scope.
struct Names<'a> {
    variables: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn list(&mut self, list: &'a ListNode) -> Result<(), Fault> {
        list.nodes.iter().try_for_each(|node| match node {
            Node::List(list) => self.list(list),
            Node::Action(action) => self.pipe(&action.pipe),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => self.branch(branch),
            Node::Template(call) => call.pipe.iter().try_for_each(|pipe| self.pipe(pipe)),
            Node::Define(definition) => Names { variables: vec!["$"] }.list(&definition.body),
            Node::Text(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
        })
    }

    fn branch(&mut self, branch: &'a BranchNode) -> Result<(), Fault> {
        let outer = self.variables.len();
        self.pipe(&branch.pipe)?;
        [&branch.body].into_iter().chain(&branch.else_body).try_for_each(|body| self.list(body))?;
        self.variables.truncate(outer);
        Ok(())
    }

    fn pipe(&mut self, pipe: &'a PipeNode) -> Result<(), Fault> {
        self.variables.extend(pipe.decl.iter().map(|name| name.as_str()));
        pipe.commands.iter().flat_map(|command| &command.args).try_for_each(|arg| self.expr(arg))
    }

    fn expr(&mut self, expr: &'a Expr) -> Result<(), Fault> {
        let problem = match expr {
            Expr::Identifier(_, name) if !is_function(name) => {
                Problem::UnknownFunction(name.to_string())
            }
            Expr::Variable(_, name, _) if !self.variables.iter().rev().any(|it| it == name) => {
                Problem::UndefinedVariable(name.to_string())
            }
            Expr::Pipe(_, pipe) => return self.pipe(pipe),
            Expr::Chain(_, inner, _) => return self.expr(inner),
            _ => return Ok(()),
        };
        Err(Fault { line: expr.pos().line, problem })
    }
}

fn is_function(name: &str) -> bool {
    FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || FUNCTIONS.split(' ').any(|it| it == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(text: &str) -> Option<(usize, String)> {
        check(text, ("{{", "}}")).err().map(|fault| (fault.line, fault.problem.to_string()))
    }

    #[test]
    fn a_variable_lasts_until_its_end() {
        assert_eq!(
            fault("{{ range $i, $s := services }}{{ $i }}{{ $s.Name }}{{ $ }}{{ end }}"),
            None
        );
        let after_end = fault("{{ with $v := key `a` }}{{ end }}\n{{ $v }}");
        assert_eq!(after_end, Some((2, "undefined variable `$v`".into())));
    }

    #[test]
    fn every_block_needs_its_end_and_no_more() {
        let problem = |text| check(text, ("[[", "]]")).err().map(|fault| fault.problem);
        assert_eq!(problem("[[ if 1 ]]a[[ else if 2 ]]b[[ end -]] "), None);
        for text in
            ["[[ if 1 ]]", "[[ with 1 ]][[ else ]][[ range . ]][[ end ]]", "[[ define `a` ]]"]
        {
            assert_eq!(problem(text), Some(Problem::Unclosed), "{text}");
        }
        assert_eq!(problem("[[ if 1 ]][[ end ]][[ end ]]"), Some(Problem::SpareEnd));
    }

    #[test]
    fn functions_are_looked_for_at_any_depth() {
        assert_eq!(fault("{{ sprig_list (scratch.Get `a`).B | toJSON }}"), None);
        let nested = fault("{{ define `x` }}\n\n{{ if (not (nope 1).A) }}{{ end }}{{ end }}");
        assert_eq!(nested, Some((3, "unknown function `nope`".into())));
    }
}
