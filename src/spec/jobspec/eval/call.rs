//! Evaluates function calls. `try`, `can` and `convert` are implemented here, because they take
//! expressions instead of values.

use super::error::{EvalError, EvalResult};
use super::evaluator::Evaluator;
use super::scope::Scope;
use super::type_expr::{AnyType, type_of_expr};
use crate::spec::jobspec::Span;
use crate::spec::jobspec::functions::{self, Args, CallContext, Function};
use crate::spec::jobspec::syntax::Call;
use crate::spec::jobspec::value::Value;

/// These functions only move text around, so a run-time name passes through them intact.
const KEEPS_TEXT: &str = "chomp compact concat distinct element flatten format formatlist indent \
    join jsonencode merge trimspace values yamlencode zipmap";

impl Evaluator<'_> {
    pub(super) fn call(&self, call: &Call, span: Span, scope: &Scope) -> EvalResult {
        let name = call.name.text.as_str();
        let Some((context, _)) = &self.language else {
            let error = self.error(call.name.span, "functions cannot be called here");
            let help = match self.is_settings_file {
                true => "only constants are allowed",
                false => "only constants are allowed; compute the value in `locals`",
            };
            return Err(error.help(help).into());
        };
        let evaluate = || match (name, call.args.as_slice()) {
            ("try", [others @ .., last]) => {
                let mut results = others.iter().map(|arg| self.eval(arg, scope));
                let found = results.find(|result| !matches!(result, Err(EvalError::Invalid(_))));
                found.unwrap_or_else(|| self.eval(last, scope))
            }
            ("can", [arg]) => match self.eval(arg, scope) {
                Err(EvalError::Invalid(_)) => Ok(Value::Bool(false)),
                other => other.map(|_| Value::Bool(true)),
            },
            ("convert", _) if self.is_terraform => self.function(call).map(|_| Value::Null),
            ("convert", [value, kind]) => {
                let kind = type_of_expr(self, kind, AnyType::Allowed)?;
                self.eval_as(value, scope, |value| kind.convert(value))
            }
            ("try" | "can" | "convert", _) => {
                Err(self.error(span, format!("wrong number of arguments for {name}()")).into())
            }
            _ => self.call_with_values(self.function(call)?, call, context, span, scope),
        };
        if KEEPS_TEXT.split(' ').any(|it| it == name) {
            return evaluate();
        }
        self.warn_of_run_time_names(&format!("{name}()"), evaluate)
    }

    fn function(&self, call: &Call) -> EvalResult<&'static Function> {
        let name = call.name.text.as_str();
        if self.is_terraform {
            let found = functions::of_terraform().find(|function| function.name == name);
            return found.ok_or_else(|| {
                let error =
                    self.error(call.name.span, format!("a template has no function `{name}`"));
                // A function that is missing here must not make `try` take its fallback.
                EvalError::Refused(Box::new(match functions::why_terraform_lacks(name) {
                    Some(why) => error.help(why),
                    None => {
                        error.suggest(name, functions::of_terraform().map(|function| function.name))
                    }
                }))
            });
        }
        functions::all().find(|function| function.name == name).ok_or_else(|| {
            let error = self.error(call.name.span, format!("Nomad has no function `{name}`"));
            match name {
                "tostring" | "tonumber" | "tobool" | "tolist" | "toset" | "tomap" => {
                    error.help("use convert(value, type), as in convert(x, set(string))")
                }
                "templatefile" => error.help("use file(), and let the `template` block fill it in; or make this whole file a `templatefile` in trueup.hcl"),
                _ => error.suggest(name, functions::all().map(|function| function.name)),
            }
            .into()
        })
    }

    fn call_with_values(
        &self,
        function: &Function,
        call: &Call,
        context: &CallContext,
        span: Span,
        scope: &Scope,
    ) -> EvalResult {
        let name = function.name;
        let values = call.args.iter().map(|arg| self.eval(arg, scope));
        let mut values = values.collect::<EvalResult<Vec<_>>>()?;
        if call.expands_last
            && let Some(last) = values.pop()
        {
            values.extend_from_slice(last.items().map_err(|message| self.error(span, message))?);
        }
        if !function.arity.contains(&values.len()) {
            let (least, most) = (*function.arity.start(), *function.arity.end());
            let wanted = match most {
                usize::MAX => format!("at least {least}"),
                _ if least == most => least.to_string(),
                _ => format!("{least} to {most}"),
            };
            let message = format!("{name}() takes {wanted} argument(s), not {}", values.len());
            return Err(self.error(span, message).into());
        }
        let input = values.iter().map(Value::bytes).fold(0, usize::saturating_add);
        self.spend((function.work)(&values, input), span)?;

        let value = (function.run)(&Args { values: &values, context }).map_err(|error| {
            let at =
                error.argument.and_then(|index| call.args.get(index)).map_or(span, |it| it.span);
            let diagnostic = self.error(at, format!("{name}(): {}", error.message)).into();
            if error.is_refusal {
                EvalError::Refused(diagnostic)
            } else {
                EvalError::Invalid(diagnostic)
            }
        })?;
        self.spend(value.bytes(), span)?;
        // If a length counted as a secret, every equal number in the job would be masked.
        if name == "sensitive" {
            self.taint.declare(&value);
        } else if name != "length" {
            self.taint.propagate(&values, &value);
        }
        if matches!(name, "uuidv4" | "uuid" | "bcrypt") {
            let warning = self.warning(span, format!("{name}() gives another value each time"));
            self.report(warning.help(
                "that alone does not redeploy the job: \
                 the value is renewed when something else in it changes",
            ));
        }
        Ok(value)
    }
}
