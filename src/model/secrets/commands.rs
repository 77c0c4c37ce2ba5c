//! Passwords in command lines, where only the program says what a short flag means.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-u user:password`
    AfterUser,
    /// `-a password`
    NextWord,
    /// `-ppassword`. With a space between, the word is something else.
    Attached,
}

const PROGRAMS: &[(&[&str], &[&str], Form)] = &[
    (&["curl"], &["-u", "--user", "-U", "--proxy-user"], Form::AfterUser),
    (&["http", "https", "xh"], &["-a"], Form::AfterUser),
    (
        &["mysql", "mysqldump", "mysqladmin", "mariadb", "mariadb-dump", "mariadb-admin"],
        &["-p"],
        Form::Attached,
    ),
    (&["redis-cli", "valkey-cli"], &["-a"], Form::NextWord),
    (
        &["sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "login"],
        &["-p"],
        Form::NextWord,
    ),
    (&["sqlcmd", "mosquitto_pub", "mosquitto_sub"], &["-P"], Form::NextWord),
];

pub fn passwords(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut program, mut follows_flag) = (Vec::new(), None, false);
    // Most text has no flag at all.
    for span in words(if text.contains(" -") { text } else { "" }) {
        let word = &text[span.clone()];
        let before = text[..span.start].trim_end_matches([' ', '\t', '"', '\'']);
        if before.ends_with('\n') && !before.trim_end().ends_with('\\')
            || ["|", "&&", "||", ";"].contains(&word)
        {
            (program, follows_flag) = (None, false);
        }
        let Some(&(_, flags, form)) = program else {
            let name = word.rsplit(['/', '(', '`']).next().unwrap_or(word);
            program = PROGRAMS.iter().find(|it| it.0.contains(&name));
            continue;
        };
        // Short flags may be run together, as in `-sSu`.
        let is_flag = |flag: &&str| {
            let is_run = form == Form::AfterUser
                && flag.len() == 2
                && word.starts_with('-')
                && word[1..].bytes().all(|it| it.is_ascii_alphabetic());
            word == *flag || is_run && word.ends_with(&flag[1..])
        };
        let attached = flags.iter().find_map(|flag| {
            word.strip_prefix(flag).filter(|it| flag.len() == 2 || it.starts_with('='))
        });
        let value = if follows_flag { Some(word) } else { attached };
        follows_flag = form != Form::Attached && !follows_flag && flags.iter().any(is_flag);
        let password = if form == Form::AfterUser {
            value.and_then(|it| Some(it.split_once(':')?.1))
        } else {
            value
        };
        let password = password.filter(|it| {
            !it.is_empty() && !it.trim_start_matches(['"', '\'']).starts_with(['$', '{'])
        });
        found.extend(password.map(|it| span.end - it.len()..span.end));
        // `sshpass` goes on with another program, whose flags mean other things.
        program = program.filter(|_| password.is_none() || form == Form::AfterUser);
    }
    found
}

/// A word in single quotes may hold spaces, and is given without them. Double quotes may as well be
/// around the whole command, so they only end a word.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let is_gap = |c: char| c.is_whitespace() || c == '"' || c == '\\';
        let start = at + text[at..].find(|c| !is_gap(c))?;
        let quoted = text[start..]
            .strip_prefix('\'')
            .and_then(|rest| rest.find(['\'', '\n']).filter(|it| !rest[..*it].contains(" -")));
        let word = match quoted {
            Some(length) => start + 1..start + 1 + length,
            None => {
                start
                    ..text[start..]
                        .find(|c: char| c.is_whitespace() || c == '"')
                        .map_or(text.len(), |it| start + it)
            }
        };
        at = word.end + usize::from(quoted.is_some());
        let opens_quote = usize::from(text[word.clone()].starts_with('\''));
        Some(word.start + opens_quote..word.end)
    })
}
