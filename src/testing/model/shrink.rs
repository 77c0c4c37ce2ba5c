//! Makes a failing history as short and plain as it can be while it still fails.

use super::repository::{Checkout, Push};
use super::spec::Spec;
use super::step::{Act, Change, Command, PreviewCommand, Step, Verb};
use super::tree::Edit;

pub fn shrink(mut steps: Vec<Step>, still_fails: impl Fn(&[Step]) -> bool) -> Vec<Step> {
    let (mut position, mut failures_in_a_row) = (0, 0);
    loop {
        let mut candidates = simpler_lists(&steps, simpler_steps);
        if failures_in_a_row >= candidates.len() {
            return steps;
        }
        position %= candidates.len();
        if still_fails(&candidates[position]) {
            (steps, failures_in_a_row) = (candidates.swap_remove(position), 0);
        } else {
            (position, failures_in_a_row) = (position + 1, failures_in_a_row + 1);
        }
    }
}

/// The list without each item in turn, and then with each item made simpler.
fn simpler_lists<T: Clone>(items: &[T], simpler: impl Fn(&T) -> Vec<T>) -> Vec<Vec<T>> {
    let with =
        |nth: usize, item: Option<T>| [&items[..nth], item.as_slice(), &items[nth + 1..]].concat();
    let shorter = (0..items.len()).rev().map(|nth| with(nth, None));
    let changed = items
        .iter()
        .enumerate()
        .flat_map(|(nth, item)| simpler(item).into_iter().map(move |item| (nth, item)));
    shorter.chain(changed.map(|(nth, item)| with(nth, Some(item)))).collect()
}

fn each<A, B>(items: Vec<A>, wrap: impl Fn(A) -> B) -> Vec<B> {
    items.into_iter().map(wrap).collect()
}

fn simpler_steps(step: &Step) -> Vec<Step> {
    let alone = |acts: &[(u16, Act)]| match acts {
        [(_, Act::Run(command))] => vec![Step::Run(command.clone())],
        [(_, Act::Change(change))] => vec![Step::Change(change.clone())],
        _ => Vec::new(),
    };
    let once = |it: &Command| vec![Step::Run(Command { verb: Verb::Reconcile, ..it.clone() })];
    match step {
        Step::Change(change) => each(simpler_changes(change), Step::Change),
        Step::Run(command) => each(simpler_commands(command), Step::Run),
        Step::FollowRemedies(command) => {
            let simpler = each(simpler_commands(command), Step::FollowRemedies);
            [vec![Step::Run(command.clone())], simpler].concat()
        }
        Step::Mend(command) => {
            [vec![Step::Run(command.clone())], each(simpler_commands(command), Step::Mend)].concat()
        }
        Step::Wait { .. } => Vec::new(),
        Step::Race(acts) => {
            [alone(acts), each(simpler_lists(acts, simpler_acts), Step::Race)].concat()
        }
        Step::Watch(watcher, acts) => [
            once(watcher),
            vec![Step::Race(acts.clone())],
            each(simpler_lists(acts, simpler_acts), |it| Step::Watch(watcher.clone(), it)),
            each(simpler_commands(watcher), |it| Step::Watch(it, acts.clone())),
        ]
        .concat(),
        Step::Compare(watcher, changes) => [
            once(watcher),
            each(changes.clone(), Step::Change),
            each(simpler_lists(changes, simpler_changes), |it| Step::Compare(watcher.clone(), it)),
            each(simpler_commands(watcher), |it| Step::Compare(it, changes.clone())),
        ]
        .concat(),
    }
}

fn simpler_acts((delay, act): &(u16, Act)) -> Vec<(u16, Act)> {
    let mut simpler = match act {
        Act::Change(change) => each(simpler_changes(change), |it| (*delay, Act::Change(it))),
        Act::Run(command) => each(simpler_commands(command), |it| (*delay, Act::Run(it))),
        Act::Preview(it) => {
            let simpler =
                [PreviewCommand { mishap: None, ..*it }, PreviewCommand { jitter: None, ..*it }];
            each(simpler.into_iter().filter(|own| own != it).collect(), |it| {
                (*delay, Act::Preview(it))
            })
        }
    };
    simpler.extend((*delay > 0).then(|| (0, act.clone())));
    simpler
}

fn simpler_commands(command: &Command) -> Vec<Command> {
    let same = || command.clone();
    let verb = if command.verb == Verb::Reconcile { Verb::Apply } else { command.verb };
    let mut simpler =
        each(simpler_lists(&command.flags, |_| Vec::new()), |flags| Command { flags, ..same() });
    simpler.extend([
        Command { mishap: None, ..same() },
        Command { jitter: None, ..same() },
        Command { file: None, ..same() },
        Command { checkout: Checkout::Head, ..same() },
        Command { namespace: Default::default(), ..same() },
        Command { verb, ..same() },
    ]);
    simpler.retain(|it| it != command);
    simpler
}

fn simpler_changes(change: &Change) -> Vec<Change> {
    let Change::Push(owner, push) = change else { return Vec::new() };
    let simpler = |edits| simpler_lists(edits, simpler_edits);
    let pushes = match push {
        Push::Commit(edits) => each(simpler(edits), Push::Commit),
        Push::Branch(edits) => {
            [vec![Push::Commit(edits.clone())], each(simpler(edits), Push::Branch)].concat()
        }
        Push::Force(edits) => {
            [vec![Push::Commit(edits.clone())], each(simpler(edits), Push::Force)].concat()
        }
        Push::Revert | Push::Merge => Vec::new(),
    };
    each(pushes, |push| Change::Push(*owner, push))
}

fn simpler_edits(edit: &Edit) -> Vec<Edit> {
    let Edit::Write(name, spec) = *edit else { return Vec::new() };
    let specs = [
        Spec { flaw: None, ..spec },
        Spec { needs: None, ..spec },
        Spec { auto_revert: false, ..spec },
        Spec { sensitive: 0, ..spec },
        Spec { has_template: false, ..spec },
    ];
    specs.into_iter().filter(|it| *it != spec).map(|it| Edit::Write(name, it)).collect()
}
