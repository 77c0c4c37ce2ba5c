//! The `filter` parameter of listings, in the expression language that Nomad's API documents.

use crate::model::compile_regex_within;
use std::iter::Peekable;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

const MAX_BYTES: usize = 2048;
const MAX_NESTING: usize = 32;
const MAX_PATTERN_BYTES: usize = 256 << 10;
/// A filter runs while the state is locked, and a pattern can take microseconds for each byte.
const MAX_MATCHED_BYTES: usize = 4 << 10;
const MAX_MATCHING_TIME: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Filter {
    condition: Option<Condition>,
    matching_time: Mutex<Duration>,
}

enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    Field(Vec<String>, Test),
}

enum Test {
    Equals(String),
    Contains(String),
    Matches(Regex),
    Empty,
    Nil,
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Text(String),
    Sign(&'static str),
}

impl TryFrom<String> for Filter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than the limit of {MAX_BYTES} bytes"));
        }
        let mut parser = Parser(tokens(&text)?.into_iter().peekable());
        let condition = parser.0.peek().is_some().then(|| parser.any(0)).transpose()?;
        match parser.0.peek() {
            None => Ok(Self { condition, ..Self::default() }),
            Some(_) => Err(parser.expected("`and`, `or` or the end")),
        }
    }
}

impl Filter {
    pub fn matches(&self, item: impl FnOnce() -> Value) -> Result<bool, String> {
        self.condition.as_ref().map_or(Ok(true), |it| it.holds(&item(), &self.matching_time))
    }
}

impl Condition {
    fn holds(&self, item: &Value, spent: &Mutex<Duration>) -> Result<bool, String> {
        let each = |parts: &[Self]| {
            parts.iter().map(|part| part.holds(item, spent)).collect::<Result<Vec<_>, _>>()
        };
        match self {
            Self::Any(parts) => Ok(each(parts)?.contains(&true)),
            Self::All(parts) => Ok(!each(parts)?.contains(&false)),
            Self::Not(inner) => Ok(!inner.holds(item, spent)?),
            Self::Field(path, _) if item.get(&path[0]).is_none() => {
                Err(format!("filter: these items have no field `{}`", path[0]))
            }
            Self::Field(path, test) => {
                let value = path.iter().fold(item, |value, step| {
                    step.parse::<usize>()
                        .ok()
                        .and_then(|nth| value.get(nth))
                        .unwrap_or(&value[step])
                });
                match (test, value) {
                    (Test::Matches(pattern), Value::String(text)) => is_match(pattern, text, spent),
                    _ => Ok(test.passes(value)),
                }
            }
        }
    }
}

fn is_match(pattern: &Regex, text: &str, spent: &Mutex<Duration>) -> Result<bool, String> {
    if text.len() > MAX_MATCHED_BYTES {
        return Err(format!("filter: `matches` takes a field of up to {MAX_MATCHED_BYTES} bytes"));
    }
    let (began, mut spent) = (Instant::now(), spent.lock());
    let is_match = pattern.is_match(text);
    *spent += began.elapsed();
    match *spent > MAX_MATCHING_TIME {
        true => Err(format!("filter: its patterns take longer than {MAX_MATCHING_TIME:?}")),
        false => Ok(is_match),
    }
}

impl Test {
    fn passes(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Equals(wanted), _) => equals_literal(value, wanted),
            (Self::Contains(wanted), Value::String(text)) => text.contains(wanted),
            (Self::Contains(wanted), Value::Array(items)) => {
                items.iter().any(|item| equals_literal(item, wanted))
            }
            (Self::Contains(wanted), Value::Object(fields)) => fields.contains_key(wanted),
            (Self::Empty, Value::String(text)) => text.is_empty(),
            (Self::Empty, Value::Array(items)) => items.is_empty(),
            (Self::Empty, Value::Object(fields)) => fields.is_empty(),
            (Self::Empty | Self::Nil, Value::Null) => true,
            _ => false,
        }
    }
}

/// A literal takes the type of what it is compared with.
fn equals_literal(value: &Value, literal: &str) -> bool {
    match value {
        Value::String(text) => text == literal,
        Value::Bool(flag) => literal.parse() == Ok(*flag),
        Value::Number(number) => literal.parse().ok() == number.as_f64(),
        Value::Null => literal.is_empty(),
        Value::Array(_) | Value::Object(_) => false,
    }
}

fn tokens(mut text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let sign = ["==", "!=", "(", ")", "[", "]"].into_iter().find(|sign| text.starts_with(sign));
        let (token, length) = match (text.chars().next(), sign) {
            (None, _) => return Ok(tokens),
            (_, Some(sign)) => (Token::Sign(sign), sign.len()),
            (Some('"'), _) => {
                let mut strings = serde_json::Deserializer::from_str(text).into_iter();
                let string = strings
                    .next()
                    .and_then(Result::ok)
                    .ok_or("a string is not closed, or has a bad escape")?;
                (Token::Text(string), strings.byte_offset())
            }
            (Some('`'), _) => {
                let (raw, _) = text[1..].split_once('`').ok_or("a string is not closed")?;
                (Token::Text(raw.to_owned()), raw.len() + 2)
            }
            (Some(first), _) => {
                match text.find(|c: char| !c.is_alphanumeric() && !"_-./".contains(c)) {
                    Some(0) => return Err(format!("{first:?} has no meaning here")),
                    end => {
                        let word = &text[..end.unwrap_or(text.len())];
                        (Token::Word(word.to_owned()), word.len())
                    }
                }
            }
        };
        tokens.push(token);
        text = &text[length..];
    }
}

struct Parser(Peekable<std::vec::IntoIter<Token>>);

type Parsed<T = Condition> = Result<T, String>;

impl Parser {
    fn eat(&mut self, wanted: &str) -> bool {
        let is_wanted = |token: &Token| match token {
            Token::Word(word) => word == wanted,
            Token::Sign(sign) => *sign == wanted,
            Token::Text(_) => false,
        };
        self.0.next_if(is_wanted).is_some()
    }

    fn expected(&mut self, what: &str) -> String {
        match self.0.peek() {
            Some(Token::Word(found) | Token::Text(found)) => {
                format!("expected {what}, found {found:?}")
            }
            Some(Token::Sign(found)) => format!("expected {what}, found {found:?}"),
            None => format!("expected {what} at the end"),
        }
    }

    fn require(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn any(&mut self, depth: usize) -> Parsed {
        let mut parts = vec![self.all(depth)?];
        while self.eat("or") {
            parts.push(self.all(depth)?);
        }
        Ok(Condition::Any(parts))
    }

    fn all(&mut self, depth: usize) -> Parsed {
        let mut parts = vec![self.single(depth)?];
        while self.eat("and") {
            parts.push(self.single(depth)?);
        }
        Ok(Condition::All(parts))
    }

    fn single(&mut self, depth: usize) -> Parsed {
        if depth > MAX_NESTING {
            Err(format!("it is nested deeper than the limit of {MAX_NESTING}"))
        } else if self.eat("not") {
            Ok(Condition::Not(self.single(depth + 1)?.into()))
        } else if self.eat("(") {
            let inner = self.any(depth + 1)?;
            self.require(")").and(Ok(inner))
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Parsed {
        let (mut path, first) = self.operand()?;
        let mut negated = self.eat("not");
        let test = if self.eat("in") {
            path = self.operand()?.0;
            Test::Contains(first)
        } else if self.eat("contains") {
            Test::Contains(self.operand()?.1)
        } else if self.eat("matches") {
            Test::Matches(compile_regex_within(&self.operand()?.1, MAX_PATTERN_BYTES)?)
        } else if negated {
            return Err(self.expected("`in`, `contains` or `matches`"));
        } else if self.eat("is") {
            negated = self.eat("not");
            if self.eat("nil") { Test::Nil } else { self.require("empty").and(Ok(Test::Empty))? }
        } else {
            negated = self.eat("!=");
            if !negated && !self.eat("==") {
                return Err(self.expected("==, !=, in, contains, matches or is"));
            }
            Test::Equals(self.operand()?.1)
        };
        let field = Condition::Field(path, test);
        Ok(if negated { Condition::Not(field.into()) } else { field })
    }

    fn literal(&mut self) -> Parsed<String> {
        match self.0.next_if(|token| !matches!(token, Token::Sign(_))) {
            Some(Token::Text(text) | Token::Word(text)) => Ok(text),
            _ => Err(self.expected("a key")),
        }
    }

    /// Returns the operand both as a field path and as a literal. The operator decides which of the
    /// two is used.
    fn operand(&mut self) -> Parsed<(Vec<String>, String)> {
        let steps =
            |text: &str, separator| text.split(separator).map(str::to_owned).collect::<Vec<_>>();
        match self.0.next_if(|token| !matches!(token, Token::Sign(_))) {
            Some(Token::Text(text)) => Ok((steps(text.trim_start_matches('/'), '/'), text)),
            Some(Token::Word(word)) => {
                let mut path = steps(&word, '.');
                while self.eat("[") {
                    path.push(self.literal()?);
                    self.require("]")?;
                    let is_member =
                        |token: &Token| matches!(token, Token::Word(word) if word.starts_with('.'));
                    if let Some(Token::Word(rest)) = self.0.next_if(is_member) {
                        path.extend(steps(&rest[1..], '.'));
                    }
                }
                Ok((path, word))
            }
            _ => Err(self.expected("a field or a value")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(filter: &str) -> Result<bool, String> {
        let item = json!({
            "ID": "web", "ParentID": null, "Periodic": null, "Priority": 50, "Stop": false,
            "Tags": ["a=1", "b"], "Meta": {"x.y": "z"}, "Groups": [{"Name": "g"}],
        });
        Filter::try_from(filter.to_owned())?.matches(|| item)
    }

    #[test]
    fn fuzzed_filters_do_no_harm() {
        let samples = [
            r#"Meta["x.y"] == "z" and not (Priority != 50 or Periodic is not nil)"#,
            r#""a=1" in Tags or Groups.0.Name not matches `^g\w+$`"#,
            r#"Tags contains b and ID is not empty and "/Meta/x.y" == z"#,
        ];
        crate::testing::fuzz::run(samples, |text| format!("{:?}", check(text)));
    }

    #[test]
    fn a_pattern_is_not_matched_against_a_long_field_or_for_long() {
        let filter = Filter::try_from("ID matches a".to_owned()).unwrap();
        let matches = |length| filter.matches(|| json!({"ID": "a".repeat(length)}));
        assert_eq!(matches(MAX_MATCHED_BYTES), Ok(true));
        assert!(matches(MAX_MATCHED_BYTES + 1).unwrap_err().contains("4096 bytes"));
        *filter.matching_time.lock() = 2 * MAX_MATCHING_TIME;
        assert!(matches(1).unwrap_err().contains("longer than 1s"));
    }

    #[test]
    fn every_operator_and_its_negation() {
        for filter in [
            r#"ID == "web" and ID != db and Priority == 50 and Stop == false"#,
            r#"ParentID == "" and Periodic is nil and Meta is not nil"#,
            r#"Tags contains "a=1" and "b" in Tags and "a" not in Tags and Tags not contains c"#,
            r#"Meta["x.y"] == `z` and "x.y" in Meta and Meta.other is empty and Tags is not empty"#,
            r#"Groups.0.Name == g and Groups[0].Name == g and "/Groups/0/Name" == g"#,
            r#"ID matches "^w.b$" and ID not matches "^e" and ID contains "eb""#,
            "ID == db and ID == db or not (ID == db or ID == cache)",
        ] {
            assert_eq!(check(filter), Ok(true), "{filter}");
            assert_eq!(check(&format!("not ({filter})")), Ok(false), "{filter}");
        }
        assert_eq!(check(" "), Ok(true));
    }

    #[test]
    fn a_bad_filter_says_what_is_wrong() {
        for (filter, says) in [
            ("ID ==", "expected a field or a value at the end"),
            ("ID = web", "'=' has no meaning"),
            ("(ID == web", "expected `)`"),
            ("ID == web db", "found \"db\""),
            ("ID == \"web", "not closed"),
            ("Id == web", "no field `Id`"),
            ("ID matches \"(\"", "unclosed group"),
            (&"(".repeat(100), "nested deeper"),
            (&"a[".repeat(1000), "expected `]`"),
            (&"x".repeat(3000), "longer than the limit"),
        ] {
            assert!(check(filter).unwrap_err().contains(says), "{filter}: {:?}", check(filter));
        }
    }
}
