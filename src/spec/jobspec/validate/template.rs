//! Rules for `template` blocks, their text included.

use super::checker::{Checker, each};
use super::{network, signal};
use crate::model::{ChangeMode, Task, TaskGroup, Template};
use crate::spec::jobspec::{SpecPath, did_you_mean};
use crate::spec::template::{self, TemplateError, TemplateErrorKind};

pub fn check(c: &mut Checker, group: &TaskGroup, task: &Task, at: &SpecPath) {
    c.unique(task.templates.iter().map(Template::destination), at, "template", "the destination");
    for (it, at) in each(&task.templates, at, "template") {
        settings(c, it, &at);
        if let Err(error) = template::check(it.data(), it.delimiters()) {
            report(c, it, error, &at);
        }
        network::port_variables(c, it.data(), group, || at.attr("data"));
    }
}

fn settings(c: &mut Checker, it: &Template, at: &SpecPath) {
    c.require(
        !it.data().is_empty() || !it.source().is_empty(),
        at,
        "data",
        "or `source` is required, and cannot be empty",
    );
    c.present(it.destination(), at, "destination");
    c.stays_inside(it.destination(), 1, at, "destination");
    c.require(
        u16::from_str_radix(it.perms(), 8).is_ok_and(|mode| mode <= 0o7777),
        at,
        "perms",
        "must be octal, as in \"644\"",
    );
    c.not_negative(Some(it.splay().0), at, "splay");
    c.one_of(
        it.change_mode().as_str(),
        &["noop", "restart", "signal", "script"],
        at,
        "change_mode",
    );
    if it.change_mode() == ChangeMode::Signal {
        c.present(&it.change_signal(), at, "change_signal");
        signal::check(c, &it.change_signal(), at, "change_signal");
        c.require(
            it.envvars != Some(true),
            at,
            "change_mode",
            "cannot be \"signal\" with env = true",
        );
    }
    if it.change_mode() == ChangeMode::Script {
        let command = it.change_script.as_ref().and_then(|script| script.command.as_deref());
        c.require(
            command.is_some_and(|it| !it.is_empty()),
            at,
            "change_script",
            "with a `command` is required",
        );
    }
    if let Some((min, max)) = it.wait.as_ref().and_then(|wait| wait.min.zip(wait.max)) {
        c.require(min <= max, &at.attr("wait"), "min", "cannot be longer than `max`");
    }
}

fn report(
    c: &mut Checker,
    it: &Template,
    TemplateError { line, kind }: TemplateError,
    at: &SpecPath,
) {
    let (left, _) = it.delimiters();
    // An unclosed action is noticed at the end of the text, past the line that opened it.
    let before = it.data().lines().take(line).filter(|line| line.contains(left));
    let written = before.last().unwrap_or_default().trim();
    let label = match &kind {
        TemplateErrorKind::UnknownFunction(name) => {
            did_you_mean(name, template::FUNCTIONS.split(' '))
                .or_else(|| Some(format!("if it is Sprig's, write `sprig_{name}`")))
        }
        TemplateErrorKind::UndefinedVariable(_) => {
            Some("if this is for another program, set other delimiters".into())
        }
        TemplateErrorKind::Syntax(_)
        | TemplateErrorKind::Unclosed
        | TemplateErrorKind::UnexpectedEnd => None,
    };
    c.report(
        at.attr("data").text(written),
        format_args!("invalid template, at its line {line}: {kind}"),
        label,
    );
}
