//! Renders a file as Terraform's `templatefile` does. The result is then read as a job file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::eval::{Definitions, Evaluator, Scope, TemplateOutput};
use super::functions::{CallContext, Files};
use super::syntax::{self, TemplatePart};
use super::variables::{SensitiveNames, Variable, VariableValues, taint_of};
use super::{Diagnostic, SourceFile, Span, limits};
use crate::model::Secrets;

pub struct RenderedTemplate {
    /// It is `None` if the diagnostics hold an error.
    pub file: Option<Arc<SourceFile>>,
    /// The values that the template names.
    pub variables: Vec<Variable>,
    pub secrets: Secrets,
    pub diagnostics: Vec<Diagnostic>,
    pub has_used_seed: bool,
}

pub fn render(
    template: &Arc<SourceFile>,
    values: &VariableValues,
    names: SensitiveNames,
    files: &dyn Files,
    seed: [u8; 16],
) -> RenderedTemplate {
    let context = CallContext::new(files, seed);
    let mut evaluator = Evaluator::for_constants(template)
        .with_language(&context, Definitions::new(BTreeMap::new(), &[]));
    evaluator.is_terraform = true;
    let parts = evaluator.or_report(syntax::parse_template(template).map_err(Into::into));
    let variables = named_values(parts.as_deref().unwrap_or_default(), values, &evaluator);
    evaluator.taint = taint_of(&variables, names);
    let scope = variables
        .iter()
        .try_fold(Scope::default(), |scope, it| Some(scope.with(&it.name, it.value.clone()?)));
    let file = parts.zip(scope).and_then(|(parts, scope)| {
        let mut out = TemplateOutput { text: String::new(), pieces: Some(Vec::new()) };
        evaluator.or_report(evaluator.write_parts(&parts, &scope, Span::default(), &mut out))?;
        if out.text.len() > limits::FILE_BYTES {
            let message =
                format!("what this renders is over the limit of {} MiB", limits::FILE_BYTES >> 20);
            evaluator.report(evaluator.error(Span::default(), message));
            return None;
        }
        Some(SourceFile::rendered(template, out.text, out.pieces?))
    });
    let secrets = evaluator.taint.secrets();
    let diagnostics = evaluator.into_diagnostics();
    RenderedTemplate {
        file,
        variables,
        secrets,
        diagnostics,
        has_used_seed: context.has_used_seed(),
    }
}

/// As in Terraform, a name without a value is an error even in a branch that is not taken.
fn named_values(
    parts: &[TemplatePart],
    values: &VariableValues,
    evaluator: &Evaluator,
) -> Vec<Variable> {
    let mut names = Vec::new();
    TemplatePart::free_names(parts, &[], &mut names);
    let first_uses = BTreeMap::from_iter(names.into_iter().rev());
    if first_uses.len() > limits::ENTRIES {
        evaluator.report(evaluator.error(
            Span::default(),
            format!("a template can name at most {} values", limits::ENTRIES),
        ));
        return vec![Variable::of_template("", Span::default(), &VariableValues::default())];
    }
    let variable = |(name, span): (&str, Span)| {
        let variable = Variable::of_template(name, span, values);
        if variable.value.is_none() {
            let error = evaluator.error(span, format!("no value is given for `{name}`"));
            let help = "set it in the job's `vars` in trueup.hcl; if it is for Nomad or a shell, write `$${`";
            evaluator.report(error.suggest(name, values.names().take(200)).help(help));
        }
        variable
    };
    first_uses.into_iter().map(variable).collect()
}
