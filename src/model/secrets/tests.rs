//! Which values count as secrets, and how they are found in text.

use super::*;

fn starred(text: String) -> String {
    text.replace(MASK, "*")
}

#[test]
fn names_that_mean_a_secret_are_told_from_names_that_only_look_so() {
    let secret = "PGPASSWORD db-password2 dbPassword SECRET_KEY_BASE GITHUB_TOKEN SMTP_PASS \
        AWS_SECRET_ACCESS_KEY apiKey SIGNING_KEY Authorization credentials SLACK_WEBHOOK_URL auth";
    for name in secret.split(' ') {
        assert!(is_secret_name(name), "{name}");
    }
    let open = "PASSWORD_FILE TOKEN_TTL AUTH_ENABLED author bypass key SSH_PUBLIC_KEY proxy_pass \
        monkey KEYBOARD tokenizer auth_soft_fail";
    for name in open.split(' ') {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn a_configuration_file_loses_its_secrets_and_nothing_else() {
    for (text, want) in [
        ("export DB_PASSWORD=a b\nPORT=80", "export DB_PASSWORD=*\nPORT=80"),
        ("  - api_key: x # y\r\n", "  - api_key: *\r\n"),
        (r#"{"user":"u","password":"a\"b","n":1}"#, r#"{"user":"u","password":"*","n":1}"#),
        ("auth { password = 'x' }", "auth { password = '*' }"),
        ("requirepass hunter2\nthe password is long", "requirepass *\nthe password is long"),
        ("<password>x y</password>", "<password>*</password>"),
        ("run --token abc --port 80 --secret=x -v", "run --token * --port 80 --secret=* -v"),
        ("curl -H 'Authorization: Bearer abc' h", "curl -H 'Authorization: *' h"),
        ("secret: |\n  a\n  b\nport: 1", "secret: *\nport: 1"),
        ("token = <<EOT\na\nEOT\n", "token = *EOT\n"),
        ("db = pg://u:p@s/s@h:1/x", "db = pg://u:*@h:1/x"),
        (
            "-----BEGIN EC PRIVATE KEY-----\na\nb\n-----END",
            "-----BEGIN EC PRIVATE KEY-----\n*\n-----END",
        ),
        (r#"password = "{{ keyOrDefault "a" "b" }}""#, r#"password = "*""#),
        ("password = {{ .a }}tail{{ .b }}", "password = *"),
    ] {
        assert_eq!(starred(Secrets::default().redact_as(text, TextKind::Config)), want);
    }
    for text in [
        r#"password = "{{ with nomadVar "a" }}{{ .pw }}{{ end }}""#,
        "TOKEN=${NOMAD_TOKEN}",
        "password = var.password",
        "http://host:8080/@me",
        "secret \"db\" {",
        "-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----",
    ] {
        assert_eq!(Secrets::default().redact_as(text, TextKind::Config), text);
    }
}

#[test]
fn a_message_keeps_its_sentences() {
    let redact = |text| starred(Secrets::default().redact(text));
    assert_eq!(redact("cannot fetch token: access denied"), "cannot fetch token: access denied");
    assert_eq!(redact("login with password=x failed"), "login with password=* failed");
}

#[test]
fn values_are_found_overlapping_quoted_and_line_by_line() {
    let values = ["abcdef", "abcd", "defghi", "q\"r\\s", "first line\nsecond line", "42"];
    let secrets = Secrets::new(values.map(String::from));
    for (text, want) in [
        ("xabcdefghix abcdx abc", "x*x *x abc"),
        (r#"["q\"r\\s"]"#, r#"["*"]"#),
        ("> second line", "> *"),
        ("pin42, 1420", "pin*, 1420"),
    ] {
        assert_eq!(starred(secrets.redact(text)), want);
    }
}

#[test]
fn any_text_can_be_scrubbed() {
    let pieces =
        ["password", "=", ":", "\"", "'", "\\", "\n", "\r", " ", "é", "://", "@", "/", "{{", "}}"];
    let more =
        ["<", ">", "<<", "|", "[", "-", "-----BEGIN ", "PRIVATE KEY", "-----", "-----END", "xyzzy"];
    let (pieces, mut random) = ([&pieces[..], &more].concat(), fastrand::Rng::with_seed(1));
    let secrets = Secrets::new(["xyzzy".to_owned(), "éé".to_owned()]);
    for _ in 0..5000 {
        let text: String =
            (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for prose in [TextKind::Prose, TextKind::Config] {
            assert!(!secrets.redact_as(&text, prose).contains("xyzzy"), "{text:?}");
        }
    }
}

#[test]
fn no_part_of_a_secret_is_left_wherever_a_text_is_cut() {
    let secret = "Zq81-vKx0_7mWp3Rt5Yb9Lc2Nd4Hf6Jg";
    let (secrets, text) =
        (Secrets::new([secret.to_owned()]), format!("{secret},{secret},{secret}"));
    for (start, end) in (0..30).flat_map(|start| (70..text.len()).map(move |end| (start, end))) {
        for from in [0, 7] {
            let shown = secrets.redact_excerpt(&text[start..end], from);
            let leaked = (0..=secret.len() - 4).find(|&at| shown.contains(&secret[at..at + 4]));
            assert!(leaked.is_none(), "{start}..{end} from {from}: {shown}");
        }
    }
    let wrapped = format!("a {}\n{} b", &secret[..16], &secret[16..]);
    assert_eq!(secrets.redact_excerpt(&wrapped, 0), "a (sensitive)\n(sensitive) b");
}
