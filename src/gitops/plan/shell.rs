//! Quoting for the commands that messages suggest.

/// Quotes `text`, if it needs that, so that a shell reads it as one word.
pub fn shell_quote(text: &str) -> String {
    // A NUL is the only thing that the library can refuse, so with it allowed this cannot fail.
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_shell_would_interpret_is_quoted() {
        for plain in ["git.example/shop/infra//jobs@prod", "default/web_1", "host:80/a-b"] {
            assert_eq!(shell_quote(plain), plain);
        }
        for special in ["", "my jobs", "$HOME", "~", "a;b", "a\nb", "a\u{1b}b", "a\0b", "é"] {
            assert_eq!(shell_quote(special), format!("'{special}'"));
        }
        assert_eq!(shell_quote("it's"), "\"it's\"");
    }
}
