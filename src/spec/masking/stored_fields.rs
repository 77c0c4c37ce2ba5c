//! Learns secrets from a job as the cluster stores it. Its record says which fields hold one, but
//! not which part of each, so every part that could be a secret is hidden.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{Job, MASK, Secrets};
use crate::spec::diff::{self, FieldPath};

/// A shorter piece is too likely to be an ordinary word.
const MIN_PIECE_LEN: usize = 6;
/// A piece with a digit is no word, and a whole item of a list may be the whole secret.
const MIN_LIKELY_LEN: usize = 4;

/// A secret may itself contain separators, so a text is cut at more and more kinds of them, and the
/// pieces of every round count.
const SEPARATORS: [fn(char) -> bool; 5] = [
    |c| c == '\n',
    |c| matches!(c, '"' | '\'' | '`'),
    char::is_whitespace,
    |c| "=:,;/\\@&?|<>()[]{}".contains(c),
    |c| !c.is_alphanumeric(),
];

/// Words of ordinary failure messages. They stay readable even if a secret field has them too.
const COMMON_WORDS: &str = "address allocation cannot check code command config connect connection \
    container context deadline denied directory docker download driver error exceeded exec \
    executable exit exited failed failure false file found health healthy image invalid launch \
    listen local localhost memory missing network password permission process refused registry \
    request restart running script secret secrets server service signal start started starting \
    status stopped task template timeout token true unknown waiting";

impl Secrets {
    /// Adds the values of the job's secret `fields`, so that they are hidden in events and logs.
    pub fn learn_from_fields(&mut self, job: &Job, fields: &[FieldPath]) {
        if fields.is_empty() {
            return;
        }
        let mut job = job.clone();
        job.canonicalize();
        let secret = diff::of_new(&job).into_iter().filter(|it| fields.contains(&it.path));
        let mut found = BTreeSet::new();
        for value in secret.filter_map(|field| field.new) {
            // A field with one value is secret as a whole, however short it is.
            found.extend(value.as_str().filter(|it| *it != MASK).map(str::to_owned));
            collect(&value, &mut found);
        }
        // Masking the job's own names would give away that the secret is one of them.
        let public = public_names(&job);
        found.retain(|value| !public.iter().any(|name| is_name_or_word_of(name, value)));
        self.always_hide_in_messages(found);
    }
}

fn public_names(job: &Job) -> Vec<&str> {
    let mut names = vec![job.id.as_str()];
    for group in &job.task_groups {
        names.push(&group.name);
        names.extend(group.tasks.iter().flat_map(|task| [task.name.as_str(), &task.driver]));
    }
    names
}

fn is_name_or_word_of(name: &str, value: &str) -> bool {
    name == value || name.split(|c: char| !c.is_alphanumeric()).any(|word| word == value)
}

fn collect(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        // A token that may not see secrets is sent the mask in their place.
        Value::String(text) => text.split(MASK).for_each(|text| collect_pieces(text, found)),
        Value::Number(number) => collect_pieces(&number.to_string(), found),
        Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
        Value::Object(map) => map.values().for_each(|item| collect(item, found)),
        Value::Bool(_) | Value::Null => {}
    }
}

fn collect_pieces(text: &str, found: &mut BTreeSet<String>) {
    let mut keep = |piece: &str, min_len| {
        let has_digit = piece.contains(|c: char| c.is_ascii_digit());
        let is_common = || COMMON_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(piece));
        if piece.len() >= if has_digit { MIN_LIKELY_LEN } else { min_len } && !is_common() {
            found.insert(piece.to_owned());
        }
    };
    keep(text, MIN_LIKELY_LEN);
    // A part of a path or a URL may have spaces in it.
    text.split(['/', ':', '@']).for_each(|piece| keep(piece.trim(), MIN_PIECE_LEN));
    let mut pieces = BTreeSet::from([text]);
    for is_separator in SEPARATORS {
        pieces = pieces.iter().flat_map(|it| it.split(is_separator)).map(str::trim).collect();
        for piece in &pieces {
            keep(piece, MIN_PIECE_LEN);
            // What follows `name=` or `name:` may have any separators in it.
            if let Some((_, value)) = piece.split_once(['=', ':']) {
                keep(value.trim(), MIN_PIECE_LEN);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Declares `secret`, records the fields that hold it, and learns from those alone.
    fn learnt(secret: &str, mut task: Value) -> Secrets {
        (task["Name"], task["Driver"]) = ("worker".into(), "raw_exec".into());
        task["Meta"] = json!({"colour": "turquoise"});
        let job = json!({"ID": "billing-api", "TaskGroups": [{"Name": "main", "Tasks": [task]}]});
        let job: Job = serde_json::from_value(job).unwrap();
        let mut secrets = Secrets::default();
        secrets.learn_from_fields(&job, &Secrets::new([secret.to_owned()]).fields_of(&job));
        secrets
    }

    #[test]
    fn a_secret_is_hidden_when_a_message_quotes_only_that_part_of_its_field() {
        for secret in ["swordfish", "ab-cd-ef", "4711", "x9.Kq_77+z", "correct horse"] {
            let template = format!("first\nlicence = \"{secret}\"\nlast\n");
            for task in [
                json!({"Env": {"PLAIN": secret}}),
                json!({"Config": {"command": format!("/missing/{secret}/run")}}),
                json!({"Config": {"args": ["-v", format!("--id={secret}")]}}),
                json!({"Config": {"labels": [{"a": format!("https://u:{secret}@db/x")}]}}),
                json!({"Templates": [{"DestPath": "local/a", "EmbeddedTmpl": template}]}),
            ] {
                let shown = learnt(secret, task.clone()).redact(&format!("bad {secret} here"));
                assert_eq!(shown, format!("bad {MASK} here"), "{task}");
            }
        }
    }

    #[test]
    fn a_short_value_is_hidden_as_a_word() {
        let secrets = learnt("q7", json!({"Env": {"PIN": "q7"}}));
        assert_eq!(secrets.redact("q7 and aq77"), format!("{MASK} and aq77"));
    }

    #[test]
    fn an_ordinary_message_and_the_jobs_names_stay_readable() {
        let script = "cd /srv/billing/directory || echo failed; exec worker swordfish";
        let secrets = learnt("swordfish", json!({"Config": {"args": ["-c", script]}}));
        let message =
            "billing-api: task worker failed: sh -c: no such file or directory, turquoise";
        assert_eq!(secrets.redact(message), message);
        assert!(!secrets.has_declared(), "a piece must not make other fields count as secret");
    }
}
