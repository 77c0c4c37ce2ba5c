//! Prints values as Go's `fmt` does.

use super::value::{Value, check_size};

/// Go's own limit on a width or a precision.
const MAX_WIDTH: usize = 1_000_000;

#[derive(Clone, Copy, Default)]
struct Verb {
    letter: char,
    left: bool,
    plus: bool,
    space: bool,
    zero: bool,
    sharp: bool,
    width: usize,
    precision: Option<usize>,
}

/// Formats a value as `%v` does.
pub fn plain(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    // Only padding can pass the limit, and there is none.
    let _ = Verb { letter: 'v', ..Verb::default() }.write(value, &mut out);
    out
}

pub fn plain_text(value: &Value) -> String {
    String::from_utf8_lossy(&plain(value)).into_owned()
}

/// Go's `print` puts a space between two operands if neither is a string. With `always_spaced`, as
/// for `println`, there is a space between all operands.
pub fn print(values: &[Value], always_spaced: bool) -> Vec<u8> {
    let is_text = |at: usize| matches!(values[at], Value::Text(_));
    let mut out = Vec::new();
    for (at, value) in values.iter().enumerate() {
        if at > 0 && (always_spaced || !(is_text(at - 1) || is_text(at))) {
            out.push(b' ');
        }
        out.extend(plain(value));
    }
    out
}

pub fn printf(format: &str, values: &[Value]) -> Result<Vec<u8>, String> {
    let mut reader = Directives { rest: format, values, next: 0, is_reordered: false };
    let mut out = Vec::new();
    while let Some((text, rest)) = reader.rest.split_once('%') {
        out.extend(text.bytes());
        reader.rest = rest;
        match reader.verb() {
            None => out.extend(b"%!(NOVERB)"),
            Some(Verb { letter: '%', .. }) => out.push(b'%'),
            Some(verb) => match reader.value() {
                Some(value) => verb.write(value, &mut out)?,
                None => {
                    let why = if reader.is_reordered { "BADINDEX" } else { "MISSING" };
                    out.extend(format!("%!{}({why})", verb.letter).bytes());
                }
            },
        }
        check_size(out.len(), 1)?;
    }
    out.extend(reader.rest.bytes());
    if !reader.is_reordered && reader.next < values.len() {
        let extra: Vec<_> = values[reader.next..].iter().map(with_type).collect();
        out.extend(format!("%!(EXTRA {})", extra.join(", ")).bytes());
    }
    Ok(out)
}

fn go_type(value: &Value) -> &'static str {
    match value {
        Value::Nil => "<nil>",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        other => other.kind(),
    }
}

fn with_type(value: &Value) -> String {
    match value {
        Value::Nil => "<nil>".into(),
        _ => format!("{}={}", go_type(value), plain_text(value)),
    }
}

struct Directives<'a> {
    rest: &'a str,
    values: &'a [Value],
    next: usize,
    is_reordered: bool,
}

impl<'a> Directives<'a> {
    fn value(&mut self) -> Option<&'a Value> {
        self.values.get(self.next).inspect(|_| self.next += 1)
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn digits(&mut self) -> Option<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        digits.parse().ok()
    }

    fn position(&mut self) {
        if self.eat('[') {
            self.next = self.digits().and_then(|nth| nth.checked_sub(1)).unwrap_or(usize::MAX);
            self.is_reordered = true;
            self.eat(']');
        }
    }

    fn amount(&mut self) -> Option<i64> {
        self.position();
        let amount = match self.eat('*').then(|| self.value()) {
            Some(Some(Value::Int(amount))) => *amount,
            Some(_) => return None,
            None => self.digits()?.try_into().ok()?,
        };
        (amount.unsigned_abs() <= MAX_WIDTH as u64).then_some(amount)
    }

    fn verb(&mut self) -> Option<Verb> {
        let flags = self.rest.bytes().take_while(|byte| b"-+ 0#".contains(byte)).count();
        let (flags, rest) = self.rest.split_at(flags);
        self.rest = rest;
        let width = self.amount().unwrap_or(0);
        let precision = self.eat('.').then(|| self.amount().unwrap_or(0).try_into().ok()).flatten();
        self.position();
        let letter = self.rest.chars().next()?;
        self.eat(letter);
        let [left, plus, space, zero, sharp] =
            ['-', '+', ' ', '0', '#'].map(|it| flags.contains(it));
        let (left, width) = (left || width < 0, width.unsigned_abs() as usize);
        Some(Verb { letter, left, plus, space, zero: zero && !left, sharp, width, precision })
    }
}

impl Verb {
    fn write(self, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        let Self { letter, .. } = self;
        let scalar = match (value, value.as_bytes()) {
            _ if letter == 'T' => Some(go_type(value).into()),
            (_, Some(text)) => self.text(text),
            (Value::Nil, _) => (letter == 'v').then(|| "<nil>".into()),
            (Value::Bool(flag), _) => "tv".contains(letter).then(|| flag.to_string().into()),
            (Value::Int(number), _) => self.int(*number).map(Into::into),
            (Value::Float(number), _) => self.float(*number).map(Into::into),
            (Value::List(items), _) => {
                return self.all("[", items.iter().map(|it| (None, it)), b']', out);
            }
            (Value::Map(map), _) => {
                let entries = map.entries.borrow();
                return self.all(
                    "map[",
                    entries.iter().map(|(key, it)| (Some(&**key), it)),
                    b']',
                    out,
                );
            }
            (Value::Struct(object), _) => {
                let fields =
                    object.fields.iter().map(|(name, it)| (self.plus.then_some(*name), it));
                return self.all("{", fields, b'}', out);
            }
            (Value::Text(_), None) => None,
        };
        match scalar {
            Some(text) => self.pad(text, out),
            None => out.extend(format!("%!{letter}({})", with_type(value)).bytes()),
        }
        if self.width > 0 || self.precision.is_some() { check_size(out.len(), 1) } else { Ok(()) }
    }

    fn all<'a>(
        self,
        open: &str,
        items: impl Iterator<Item = (Option<&'a str>, &'a Value)>,
        close: u8,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        out.extend(open.bytes());
        for (at, (key, item)) in items.enumerate() {
            out.extend((at > 0).then_some(b' '));
            if let Some(key) = key {
                self.write(&key.into(), out)?;
                out.push(b':');
            }
            self.write(item, out)?;
        }
        out.push(close);
        Ok(())
    }

    fn pad(self, text: Vec<u8>, out: &mut Vec<u8>) {
        let shown =
            if self.width == 0 { 0 } else { String::from_utf8_lossy(&text).chars().count() };
        let padding = vec![if self.zero { b'0' } else { b' ' }; self.width.saturating_sub(shown)];
        out.extend(if self.left { [text, padding] } else { [padding, text] }.concat());
    }

    fn text(self, text: &[u8]) -> Option<Vec<u8>> {
        let cut = self
            .precision
            .map(|most| String::from_utf8_lossy(text).chars().take(most).collect::<String>());
        let kept = cut.as_ref().map_or(text, |it| it.as_bytes());
        Some(match self.letter {
            'v' if self.sharp => quote(kept, '"', false).into(),
            's' | 'v' => kept.to_vec(),
            'q' => quote(kept, '"', self.plus).into(),
            'x' => hex::encode(kept).into(),
            'X' => hex::encode_upper(kept).into(),
            _ => return None,
        })
    }

    /// Adds the sign and prefix. Padding with zeros goes between these and the digits.
    fn signed(self, is_negative: bool, prefix: &str, digits: &str, may_fill: bool) -> String {
        let sign = match () {
            () if is_negative => "-",
            () if self.plus && self.letter != 'v' => "+",
            () if self.space => " ",
            () => "",
        };
        let room = if self.zero && may_fill { self.width } else { 0 };
        format!(
            "{sign}{prefix}{}{digits}",
            "0".repeat(room.saturating_sub(sign.len() + digits.len()))
        )
    }

    fn int(self, number: i64) -> Option<String> {
        let size = number.unsigned_abs();
        let character =
            u32::try_from(number).ok().and_then(char::from_u32).unwrap_or('\u{fffd}').to_string();
        let (prefix, digits) = match self.letter {
            'd' | 'v' => ("", size.to_string()),
            'b' => ("0b", format!("{size:b}")),
            'o' => ("0", format!("{size:o}")),
            'O' => ("0o", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            'c' => return Some(character),
            'q' => return Some(quote(character.as_bytes(), '\'', self.plus)),
            'U' => return Some(format!("U+{size:04X}")),
            _ => return None,
        };
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let prefix = if self.sharp || self.letter == 'O' { prefix } else { "" };
        Some(self.signed(number < 0, prefix, &digits, self.precision.is_none()))
    }

    fn float(self, number: f64) -> Option<String> {
        // Past 1100 digits a float has only zeros, and Rust's formatter has a limit of its own.
        let (size, precision) = (number.abs(), self.precision.map(|it| it.min(1100)));
        let digits = match self.letter {
            _ if number.is_nan() => return Some("NaN".into()),
            _ if number.is_infinite() => {
                return Some(if number < 0.0 { "-Inf" } else { "+Inf" }.into());
            }
            'f' | 'F' => format!("{size:.*}", precision.unwrap_or(6)),
            'e' | 'E' => with_exponent(&format!("{size:.*e}", precision.unwrap_or(6))),
            'g' | 'G' | 'v' => {
                let precision = precision.map(|it| it.max(1));
                let rounded = precision
                    .and_then(|it| format!("{size:.*e}", it - 1).parse().ok())
                    .unwrap_or(size);

                shortest(rounded, -4, precision.map_or(6, |it| it as i32))
            }
            _ => return None,
        };
        let digits = if self.letter.is_ascii_uppercase() { digits.to_uppercase() } else { digits };
        Some(self.signed(number.is_sign_negative(), "", &digits, true))
    }
}

/// Go gives an exponent a sign and two digits.
fn with_exponent(scientific: &str) -> String {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

/// Prints the fewest digits that parse back to the same number. Scientific notation is used if the
/// exponent is outside `least..limit`.
pub fn shortest(number: f64, least: i32, limit: i32) -> String {
    let scientific = format!("{number:e}");
    let exponent = scientific.split_once('e').and_then(|(_, it)| it.parse().ok()).unwrap_or(0);
    if (least..limit).contains(&exponent) { number.to_string() } else { with_exponent(&scientific) }
}

pub fn quote(text: &[u8], mark: char, only_ascii: bool) -> String {
    let mut out = String::from(mark);
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            let is_hidden =
                c.is_control() || (c.is_whitespace() && c != ' ') || (only_ascii && !c.is_ascii());
            match ("\x07\x08\x0c\n\r\t\x0b\\".find(c), u32::from(c)) {
                (Some(at), _) => out.extend(['\\', b"abfnrtv\\"[at].into()]),
                _ if c == mark => out.extend(['\\', c]),
                _ if !is_hidden => out.push(c),
                (_, code @ ..0x80) => out += &format!("\\x{code:02x}"),
                (_, code @ ..0x10000) => out += &format!("\\u{code:04x}"),
                (_, code) => out += &format!("\\U{code:08x}"),
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    out.push(mark);
    out
}
