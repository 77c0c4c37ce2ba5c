//! Throws mutated samples at a parser. An input that gives a new kind of result is mutated further.
//!
//! It runs a few hundred seeded rounds. `TRUEUP_FUZZ_SECONDS=N` keeps it going for that long, with a
//! new seed, and leaves each input in the temporary folder until it has been parsed, in case the
//! process is killed.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::spec::jobspec::limits::STACK_BYTES;

const QUICK_ROUNDS: u64 = 300;
const MAX_INPUT_BYTES: usize = 64 << 10;
const MAX_CORPUS: usize = 5_000;
/// Only a long run looks at the time, because a test must not depend on it.
const SLOW: Duration = Duration::from_secs(10);
const TOKENS: &str = "0 -1 1e308 1e-308 9223372036854775807 -9223372036854775808 4294967296 0.1 \
    \" ' ` \\ \\u \0 \r \n é \u{feff} \u{10ffff} ( ) [ ] { } {{ }} ${ %{ <<E ... , . : ? = # * - ! | &a *a null";

/// `parse` must not panic, and describes its result.
pub fn run(
    samples: impl IntoIterator<Item = impl ToString>,
    parse: impl Fn(&str) -> String + Sync,
) {
    let corpus = Vec::from_iter(samples.into_iter().map(|it| it.to_string()));
    let name = std::thread::current().name().unwrap_or_default().replace("::", "-");
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || search(&name, corpus, &parse)).unwrap().join().unwrap();
    });
}

fn search(name: &str, mut corpus: Vec<String>, parse: &dyn Fn(&str) -> String) {
    let limit = std::env::var("TRUEUP_FUZZ_SECONDS")
        .ok()
        .map(|it| Duration::from_secs(it.parse().unwrap()));
    let mut rng = if limit.is_some() { Rng::new() } else { Rng::with_seed(1) };
    let last_input = std::env::temp_dir().join(format!("trueup-fuzz-{name}"));
    let (started, mut results, mut rounds) = (Instant::now(), HashSet::new(), 0);
    while limit.map_or(rounds < QUICK_ROUNDS, |limit| started.elapsed() < limit) {
        let mut input = rng.choice(&corpus).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            mutate(&mut input, &corpus, &mut rng);
        }
        limit.iter().for_each(|_| std::fs::write(&last_input, &input).unwrap());
        let began = Instant::now();
        let result = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        let result = result.unwrap_or_else(|_| panic!("it panics on {input:?}"));
        assert!(
            limit.is_none() || began.elapsed() < SLOW,
            "it is slow on {}",
            last_input.display()
        );
        // Quoted parts and numbers come from the input, and say nothing about the path that it took.
        let kind =
            result.split(['`', '\'']).step_by(2).flat_map(str::chars).filter(|it| !it.is_numeric());
        if results.insert(String::from_iter(kind.take(120))) && corpus.len() < MAX_CORPUS {
            corpus.push(input);
        }
        rounds += 1;
    }
    let _ = std::fs::remove_file(last_input);
    assert!(results.len() > 2, "the mutations reach too little: {results:?}");
    println!("{rounds} inputs gave {} kinds of result", results.len());
}

fn mutate(input: &mut String, corpus: &[String], rng: &mut Rng) {
    let place = part_of(input, rng);
    let other = rng.choice(corpus).unwrap();
    let new = match rng.u8(..8) {
        0 => String::new(),
        1 | 2 => rng.choice(Vec::from_iter(TOKENS.split(' '))).unwrap().to_owned(),
        3 => input[place.clone()].repeat(1 << rng.u8(1..13)),
        4 => rng.char(..).to_string(),
        _ => other[part_of(other, rng)].to_owned(),
    };
    let end = if rng.bool() { place.end } else { place.start };
    input.replace_range(place.start..end, &new);
    input.truncate(input.floor_char_boundary(MAX_INPUT_BYTES));
}

/// It is often a whole word or number, since replacing one leaves the syntax intact.
fn part_of(text: &str, rng: &mut Rng) -> std::ops::Range<usize> {
    let at = text.floor_char_boundary(rng.usize(..=text.len()));
    if rng.bool() {
        let longest = 1 << rng.u8(..7);
        return at..text.floor_char_boundary(at + rng.usize(..=longest));
    }
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    text[..at].trim_end_matches(is_in_word).len()
        ..text.len() - text[at..].trim_start_matches(is_in_word).len()
}
