//! Finds the placeholders of other tools in a file that parses, and that would be deployed as text.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::diagnostic::{Diagnostic, Severity};
use super::source_file::{SourceFile, Span};
use crate::model::{Job, Task};

/// `undefined` has each `${…}` whose name the file does not define.
pub fn find(
    file: &Arc<SourceFile>,
    job: &Job,
    undefined: BTreeMap<String, Span>,
) -> Vec<Diagnostic> {
    let report = |tool: &str, span: Span, escape: &str| {
        let message = format!("this looks like a {tool} template that has not been rendered");
        let help =
            format!("render it first, or use a variable; if the text is meant, write {escape}");
        let found = Diagnostic::new(Severity::ErrorIfDeployed, message).at(file, span);
        found.label("this would reach the cluster as text").help(help)
    };
    let mut found = Vec::new();
    found.extend(
        levant(file, job)
            .or_else(|| bare_name(file, job, &undefined))
            .map(|span| report("Levant or Nomad Pack", span, r#"`${"["}[`"#)),
    );
    found.extend(jinja(file, job).map(|span| report("Jinja", span, r#"`${"{"}{`"#)));
    let unfilled = undefined.iter().filter(|(text, _)| is_never_filled(text, job));
    found.extend(unfilled.map(|(_, span)| report("Terraform or envsubst", *span, "`$${`")));
    found
}

fn tasks(job: &Job) -> impl Iterator<Item = &Task> {
    job.task_groups.iter().flat_map(|group| &group.tasks)
}

fn image(task: &Task) -> Option<&str> {
    task.config.get("image")?.as_str()
}

/// The texts of a task that no shell and no template reads.
fn plain_texts(task: &Task) -> impl Iterator<Item = &str> {
    let values = task.env.values().chain(task.meta.values()).map(String::as_str);
    let sources = task.artifacts.iter().map(|it| it.source());
    values.chain(image(task)).chain(sources).chain([task.user.as_str()])
}

fn first_match(
    pattern: &Option<Regex>,
    file: &SourceFile,
    counts: impl Fn(&str) -> bool,
) -> Option<Span> {
    let found = pattern.as_ref()?.find_iter(&file.text).take(100).find(|it| counts(it.as_str()));
    Some(found?.range().into())
}

fn levant(file: &SourceFile, job: &Job) -> Option<Span> {
    // A shell's `[[ -f x ]]`, `[[ ./x -nt y ]]` and TOML's `[[table]]` do not match.
    static MARK: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let functions = "var|env|meta|template|fileContents|consulKey|consulKeyOrDefault";
        let start = format!(
            r#"(?:(?:or|if|range|with|default\s+\S+)\s+)?(?:\.[A-Za-z_]|(?:{functions})\s+\\?["`])"#
        );
        Regex::new(&format!(r"\[\[-?\s*{start}[^\]\n]*\]\]")).ok()
    });
    if !file.text.contains("[[") {
        return None;
    }
    // A comment's text is not in the job, and a template may have these delimiters itself.
    let mut job = job.clone();
    let all_tasks = job.task_groups.iter_mut().flat_map(|group| &mut group.tasks);
    all_tasks.for_each(|task| task.templates.retain(|it| !it.delimiters().0.contains('[')));
    let json = serde_json::to_string(&job).ok()?;
    first_match(&MARK, file, |text| json.contains(text.split(['"', '\\']).next().unwrap_or(text)))
}

/// A shell and TOML have `[[ name ]]` too, so it counts only as a whole value, or in a name or an image.
fn bare_name(file: &SourceFile, job: &Job, undefined: &BTreeMap<String, Span>) -> Option<Span> {
    static MARK: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\[\[ *[A-Za-z_][A-Za-z0-9_.]* *\]\]").ok());
    let names = || {
        [&*job.id]
            .into_iter()
            .chain(job.datacenters.iter().map(|it| &**it))
            .chain(tasks(job).filter_map(image))
    };
    let is_undefined = |text: &str| {
        undefined.contains_key(&format!("${{{}}}", text.trim_matches(['[', ']', ' '])))
    };
    first_match(&MARK, file, |text| is_undefined(text) || names().any(|it| it.contains(text)))
}

/// Go's templates, which many programs take as settings, have `{{ .Name }}` or call a function.
fn jinja(file: &SourceFile, job: &Job) -> Option<Span> {
    static MARK: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\{\{ ?([A-Za-z_][A-Za-z0-9_.]*) ?(?:\|[^}\n]*)?\}\}").ok());
    let has_braces =
        |it: &&str| it.contains("{{") && !it.contains("{{ end }}") && !it.contains("{{end}}");
    let arguments = tasks(job)
        .filter_map(|it| it.config.get("args")?.as_array())
        .flatten()
        .filter_map(|it| it.as_str());
    let texts =
        Vec::from_iter(tasks(job).flat_map(plain_texts).chain(arguments).filter(has_braces));
    if texts.is_empty() {
        return None;
    }
    first_match(&MARK, file, |text| texts.iter().any(|it| it.contains(text)))
}

/// A node fills in the task's own variables, and a program may expand a name in capitals itself.
fn is_never_filled(placeholder: &str, job: &Job) -> bool {
    let name = placeholder.trim_start_matches("${").trim_end_matches('}');
    let is_lower = name.contains(char::is_lowercase);
    let mut outside_tasks = job.datacenters.iter().chain(job.meta.values());
    let is_in = |task: &Task| {
        let sets_it = |it: &&crate::model::Template| {
            it.envvars == Some(true)
                && (it.data().contains(name) || it.data().contains("range") || it.data().is_empty())
        };
        let may_be_set = task.env.contains_key(name)
            || task.templates.iter().any(|it| sets_it(&it))
            || name.contains('[')
            || name.starts_with("secret.");
        let has_it = |it: &str| it.contains(placeholder);
        !may_be_set
            && if is_lower {
                plain_texts(task).any(has_it)
            } else {
                image(task).is_some_and(has_it)
            }
    };
    outside_tasks.any(|it| is_lower && it.contains(placeholder)) || tasks(job).any(is_in)
}
