//! `format` and `formatlist`: Go's verbs, on the job language's values.

use std::num::NonZeroU64;

use bigdecimal::{BigDecimal, RoundingMode, Signed};
use unicode_segmentation::UnicodeSegmentation;

use super::args::Args;
use super::error::{CallResult, check_size};
use super::function::{Function, UNLIMITED, function};
use super::json_encode::to_json;
use crate::spec::jobspec::value::Value;

/// The most digits that may follow the point. No number has nearly so many.
const MAX_PRECISION: usize = 1_000;

pub const FUNCTIONS: &[Function] = &[
    function("format", 1..=UNLIMITED, |args| Ok(format(&args.text(0)?, &args.values[1..])?.into())),
    function("formatlist", 1..=UNLIMITED, formatlist),
];

fn formatlist(args: &Args) -> CallResult {
    let (pattern, values) = (args.text(0)?, &args.values[1..]);
    let mut lengths = values.iter().filter_map(|value| value.items().ok()).map(<[_]>::len);
    let length = lengths.next().unwrap_or(1);
    if lengths.any(|other| other != length) {
        return Err("the lists must have the same length".into());
    }
    check_size(length.saturating_mul(pattern.len() + values.len()))?;
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for index in 0..length {
        let row = values.iter().map(|value| value.items().map_or(value, |items| &items[index]));
        let line = format(&pattern, &row.cloned().collect::<Vec<_>>())?;
        bytes += line.len();
        check_size(bytes)?;
        lines.push(line);
    }
    Ok(Value::list(lines))
}

struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    argument: Option<usize>,
    letter: char,
}

fn format(pattern: &str, values: &[Value]) -> CallResult<String> {
    let (mut out, mut rest) = (String::new(), pattern);
    let (mut next, mut used) = (0, 0);
    while let Some((text, after)) = rest.split_once('%') {
        out += text;
        rest = after;
        let verb =
            Verb::take(&mut rest).ok_or("a `%` has no verb; write `%%` for a percent sign")?;
        if verb.letter == '%' {
            out.push('%');
            continue;
        }
        let index = verb.argument.unwrap_or(next);
        let value = values.get(index).ok_or("there are more verbs than arguments")?;
        (next, used) = (index + 1, used.max(index + 1));
        check_size(out.len().saturating_add(verb.width))?;
        out += &verb.apply(value).map_err(|message| format!("%{}: {message}", verb.letter))?;
    }
    if used < values.len() {
        return Err("there are more arguments than verbs".into());
    }
    Ok(out + rest)
}

impl<'a> Verb<'a> {
    fn take(rest: &mut &'a str) -> Option<Self> {
        fn span<'a>(rest: &mut &'a str, test: fn(char) -> bool) -> &'a str {
            let (taken, after) = rest.split_at(rest.find(|c| !test(c)).unwrap_or(rest.len()));
            *rest = after;
            taken
        }
        fn number(rest: &mut &str) -> usize {
            let digits = span(rest, |c| c.is_ascii_digit());
            digits.parse().unwrap_or(if digits.is_empty() { 0 } else { usize::MAX })
        }
        let (flags, width) = (span(rest, |c| "+-# 0".contains(c)), number(rest));
        let (mut precision, mut argument) = (None, None);
        if let Some(after) = rest.strip_prefix('.') {
            *rest = after;
            precision = Some(number(rest));
        }
        if let Some(after) = rest.strip_prefix('[') {
            *rest = after;
            argument = Some(number(rest).checked_sub(1)?);
            *rest = rest.strip_prefix(']')?;
        }
        let letter = rest.chars().next()?;
        *rest = &rest[letter.len_utf8()..];
        Some(Self { flags, width, precision, argument, letter })
    }

    fn apply(&self, value: &Value) -> Result<String, String> {
        let text = match (self.letter, value) {
            ('v', _) if self.flags.contains('#') => to_json(value),
            ('v', Value::String(text)) => text.to_string(),
            ('v', Value::Number(number)) => {
                let sign = if number.decimal().is_negative() { "-" } else { "" };
                sign.to_owned() + &general(&number.decimal().abs(), None)
            }
            ('v', _) => to_json(value),
            ('t', _) => return Ok(value.to_bool()?.to_string()),
            ('s' | 'q', _) => {
                let length = self.precision.filter(|&it| it > 0).unwrap_or(usize::MAX);
                let text: String = value.to_text()?.graphemes(true).take(length).collect();
                if self.letter == 'q' { to_json(&text.into()) } else { text }
            }
            ('g' | 'G', _) if self.precision.is_none() => {
                return self.number(value.to_number()?.decimal());
            }
            _ => return self.number(&value.to_number()?.exact()),
        };
        Ok(self.pad("", &text))
    }

    fn number(&self, number: &BigDecimal) -> Result<String, String> {
        if self.precision.is_some_and(|precision| precision > MAX_PRECISION) {
            return Err(format!("the precision is past the limit of {MAX_PRECISION}"));
        }
        let size = number.abs();
        let whole = |radix, prefix| {
            if !number.is_integer() {
                return Err("expected a whole number".to_owned());
            }
            let digits = size.with_scale(0).into_bigint_and_scale().0.to_str_radix(radix);
            let prefix = if self.flags.contains('#') { prefix } else { "" };
            Ok(format!("{prefix}{digits:0>0$}", self.precision.unwrap_or_default()))
        };
        let digits = match self.letter {
            'd' => whole(10, "")?,
            'b' => whole(2, "0b")?,
            'o' => whole(8, "0")?,
            'x' | 'X' => whole(16, "0x")?,
            'e' | 'E' => scientific(&size, self.precision.unwrap_or(6)),
            'f' => fixed(&size, self.precision.unwrap_or(6)),
            'g' | 'G' => general(&size, self.precision),
            _ => return Err("unknown verb".into()),
        };
        let digits = if self.letter.is_uppercase() { digits.to_uppercase() } else { digits };
        let unsigned = ["+", " "].into_iter().find(|sign| self.flags.contains(sign));
        Ok(self.pad(if number.is_negative() { "-" } else { unsigned.unwrap_or_default() }, &digits))
    }

    fn pad(&self, sign: &str, text: &str) -> String {
        let missing = self.width.saturating_sub(sign.len() + text.graphemes(true).count());
        match self.flags {
            flags if flags.contains('-') => [sign, text, &" ".repeat(missing)].concat(),
            flags if flags.contains('0') => [sign, &"0".repeat(missing), text].concat(),
            _ => [&" ".repeat(missing), sign, text].concat(),
        }
    }
}

fn fixed(number: &BigDecimal, decimals: usize) -> String {
    number.with_scale_round(decimals as i64, RoundingMode::HalfEven).to_plain_string()
}

/// Returns the significant digits without trailing zeros, and the power of ten of the first.
fn significant(number: &BigDecimal, most: Option<usize>) -> (String, i64) {
    let rounded = match most.and_then(|most| NonZeroU64::new(most as u64)) {
        Some(most) => number.with_precision_round(most, RoundingMode::HalfEven),
        None => number.clone(),
    };
    let (digits, scale) = rounded.normalized().into_bigint_and_scale();
    let digits = digits.to_string();
    let exponent = digits.len() as i64 - scale - 1;
    (digits, exponent)
}

fn scientific(number: &BigDecimal, decimals: usize) -> String {
    let (digits, exponent) = significant(number, Some(decimals + 1));
    let (first, rest) = digits.split_at(1);
    let point = if decimals > 0 { "." } else { "" };
    format!("{first}{point}{rest:0<decimals$}e{exponent:+03}")
}

fn general(number: &BigDecimal, precision: Option<usize>) -> String {
    let precision = precision.map(|precision| precision.max(1));
    let (digits, exponent) = significant(number, precision);
    if exponent < -4 || exponent >= precision.unwrap_or(6) as i64 {
        return scientific(number, digits.len() - 1);
    }
    fixed(number, usize::try_from(digits.len() as i64 - exponent - 1).unwrap_or(0))
}
