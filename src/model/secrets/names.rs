//! Which names say that their value is a secret.

/// These also count at the end of a longer word, as in `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "sshkey",
    "masterkey",
    "authkey",
    "requirepass",
    "basicauth",
    "masterauth",
];
/// These count only as whole words, so `bypass` and `author` do not.
const WORDS: &[&str] = &[
    "pass",
    "pw",
    "pwd",
    "auth",
    "authorization",
    "cookie",
    "creds",
    "salt",
    "pepper",
    "psk",
    "jwt",
    "bearer",
];
/// `SIGNING_KEY` is a secret, but `key` after one of these words is not.
const PUBLIC_KEYS: &[&str] =
    &["public", "pub", "cache", "routing", "partition", "sort", "primary", "foreign"];
/// At the end of a name, these make it a fact about a secret, as in `PASSWORD_FILE`.
const FACTS: &[&str] = &[
    "file",
    "path",
    "dir",
    "ttl",
    "timeout",
    "expiry",
    "expiration",
    "lifetime",
    "length",
    "enabled",
    "enable",
    "disabled",
    "required",
    "type",
    "method",
    "mode",
    "provider",
    "host",
    "port",
    "endpoint",
    "name",
    "header",
    "fail",
];

pub fn is_secret_name(name: &str) -> bool {
    let words = words_of(name);
    let among = |list: &[&str], word: &str| list.contains(&word);
    let is_secret = |(nth, word): (usize, &String)| {
        let singular = word.strip_suffix('s').filter(|it| !it.ends_with('s')).unwrap_or(word);
        let is_key = singular == "key" && nth > 0 && !among(PUBLIC_KEYS, &words[nth - 1]);
        is_key || among(WORDS, word) || ENDINGS.iter().any(|it| singular.ends_with(it))
    };
    // Whoever has such a URL can post to it.
    let is_hook = matches!(&words[..], [.., a, b] if a == "webhook" && b == "url");
    // nginx's `proxy_pass` and similar directives hold an address.
    let is_upstream = matches!(&words[..], [a, b] if b == "pass" && among(&["proxy", "fastcgi", "grpc", "uwsgi"], a));
    let is_fact = words.last().is_some_and(|last| among(FACTS, last));
    is_hook || !is_fact && !is_upstream && words.iter().enumerate().any(is_secret)
}

/// Whether the name says outright that its value is a password or a token. `SECRET_BACKEND` and
/// `signing_key` only suggest it.
pub fn names_a_password(name: &str) -> bool {
    let words = words_of(name);
    let joined = words.concat();
    let is_short_form =
        words.last().is_some_and(|it| ["pass", "pw", "pwd", "psk"].contains(&it.as_str()));
    is_short_form || ENDINGS.iter().any(|it| joined.ends_with(it))
}

/// Splits `DB_PASSWORD2`, `db-password` and `dbPassword` into the same words.
fn words_of(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        if after_lower && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        after_lower = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
