//! Adds the commands of previews to a history.

use fastrand::Rng;

use super::TTL;
use crate::testing::model::names::{Namespace, Owner};
use crate::testing::model::step::{Act, Command, Mishap, PreviewCommand, Step, Verb};

pub fn add_to(history: Vec<Step>, seed: u64) -> Vec<Step> {
    let (rng, mut steps) = (&mut Rng::with_seed(!seed), Vec::new());
    let ttl = TTL.to_std().as_secs() as u16;
    for mut step in history.into_iter().filter(|it| !matches!(it, Step::Compare(..))).take(12) {
        if let Step::Race(acts) | Step::Watch(_, acts) = &mut step {
            acts.insert(rng.usize(..=acts.len()), (delay(rng), Act::Preview(command(rng, None))));
        }
        steps.push(step);
        let namespace = rng.choice(Namespace::PREVIEWS);
        let sweep = Act::Run(Command {
            jitter: Some(rng.u8(..)),
            ..Command::new(Owner::Shop, Verb::Reconcile)
        });
        let mut preview = |namespace| (delay(rng), Act::Preview(command(rng, namespace)));
        let (one, same, any) = (preview(namespace), preview(namespace), preview(None));
        steps.extend(match rng.u8(..10) {
            0..4 => vec![Step::Race(vec![one])],
            4..6 => vec![Step::Race(vec![one, same])],
            6 => vec![Step::Race(vec![one, any, same])],
            7 => vec![Step::Wait { seconds: rng.u16(ttl / 2..2 * ttl) }],
            _ => vec![Step::Wait { seconds: ttl }, Step::Race(vec![(0, sweep), one])],
        });
    }
    let apply = Command::new(Owner::Shop, Verb::Apply);
    steps.extend([Step::Mend(apply.clone()), Step::Wait { seconds: 660 }, Step::Run(apply)]);
    steps
}

fn delay(rng: &mut Rng) -> u16 {
    rng.choice([0, 0, 3, 20, 100, 400]).unwrap()
}

fn command(rng: &mut Rng, namespace: Option<Namespace>) -> PreviewCommand {
    use Mishap::{CrashAfter, CrashBefore, Interrupt, LoseReply, LoseRequest, Stall};
    let mishap = rng.choice([CrashBefore, CrashAfter, LoseRequest, LoseReply, Interrupt, Stall]);
    PreviewCommand {
        namespace: namespace.or(rng.choice(Namespace::PREVIEWS)).unwrap(),
        version: Some(rng.u8(1..4)).filter(|_| rng.u8(..4) > 0),
        mishap: mishap.zip(Some(rng.u8(..14))).filter(|_| rng.u8(..4) == 0),
        jitter: Some(rng.u8(..)).filter(|_| rng.bool()),
    }
}
