//! Reads one job file, from its text to a `Job`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::diagnostic::Severity;
use super::eval::{Definitions, Evaluator, Scope};
use super::functions::{CallContext, Files};
use super::job_variable::JobVariable;
use super::placeholders;
use super::reader::Reader;
use super::source_map::{Location, SourceMap};
use super::syntax::{self, Attribute, Body, JsonStrings};
use super::validate::validate;
use super::variables::{SensitiveNames, Variable, VariableValues, read_variables, taint_of};
use super::{Diagnostic, SourceFile, Span, api_json, blocks, hash, recognise, template_file};
use crate::model::{DEFAULT_NAMESPACE, Job, JobKey, JobSource, MASK, Secrets};

/// Replaces the random seed when hashing, so that `uuidv4()` alone changes no hash.
const HASHING_SEED: [u8; 16] = [0; 16];

/// Everything besides its text that a job file's meaning depends on.
#[derive(Clone, Copy)]
pub struct JobInputs<'a> {
    pub values: &'a VariableValues,
    pub files: &'a dyn Files,
    pub names: SensitiveNames<'a>,
    /// The ID that the job has in the place of its own.
    pub id: Option<&'a str>,
    /// The namespace for a job that names none.
    pub namespace: Option<&'a str>,
    /// The job is a copy for the preview of this name.
    pub preview: Option<&'a str>,
    /// Random bytes for `uuidv4()` and `bcrypt()`.
    pub seed: [u8; 16],
}

#[derive(Clone, Debug)]
pub struct ParsedJob {
    /// The job as it is written, not canonicalized.
    pub job: Arc<Job>,
    pub source_map: SourceMap,
    pub spec_hash: String,
    pub secrets: Secrets,
    /// Its secrets are not masked yet, but for the defaults of variables.
    pub source: Arc<JobSource>,
    pub variables: Vec<JobVariable>,
    /// The job evaluated with `HASHING_SEED`, if it depends on the seed.
    job_to_hash: Option<Arc<Job>>,
    /// It is set, in every copy of this, once the embedded agent's checks have found nothing.
    pub is_fit_for_agent: Arc<OnceLock<()>>,
    /// `validate` has found nothing, and need not look again.
    is_valid: bool,
}

impl ParsedJob {
    /// Whether it has a random value, such as that of `uuidv4()`.
    pub fn depends_on_seed(&self) -> bool {
        self.job_to_hash.is_some()
    }

    /// The hash that this job would have with another ID and namespace. `namespace` is that of
    /// `JobInputs`.
    pub fn spec_hash_as(&self, key: &JobKey, namespace: Option<&str>) -> String {
        let mut job = Job::clone(self.job_to_hash.as_ref().unwrap_or(&self.job));
        if job.name == job.id {
            job.name.clone_from(&key.id);
        }
        job.id.clone_from(&key.id);
        if job.namespace() != key.namespace {
            // A job in the default namespace seldom says so, and saying so changes its hash.
            let is_set = key.namespace != DEFAULT_NAMESPACE || namespace == Some(DEFAULT_NAMESPACE);
            job.namespace = is_set.then(|| key.namespace.clone());
        }
        hash::spec_hash(&job)
    }
}

#[derive(Clone)]
pub enum JobFileContent {
    /// A job. It is incomplete if the diagnostics hold an error.
    Job(Box<ParsedJob>),
    /// The file holds no job. The text says what it seems to be instead.
    NoJob(&'static str),
    /// The file is neither HCL nor JSON.
    Unparsable,
    /// The file holds a job, but its errors leave nothing to validate.
    Broken,
}

#[derive(Clone)]
pub struct JobFile {
    pub content: JobFileContent,
    /// The names of the variables that the file declares.
    pub variables: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Default)]
struct Evaluation {
    job: Option<(Job, Location)>,
    variables: Vec<Variable>,
    is_api_json: bool,
    secrets: Secrets,
    diagnostics: Vec<Diagnostic>,
    undefined: BTreeMap<String, Span>,
    /// The job evaluated with `HASHING_SEED`, if it depends on the seed.
    job_to_hash: Option<Job>,
}

impl JobFile {
    /// Reads a job file. The calling thread needs a stack of `limits::STACK_BYTES`.
    pub fn read(file: &Arc<SourceFile>, inputs: JobInputs) -> Self {
        Self::read_with(file, inputs, Secrets::default())
    }

    /// Renders a file as Terraform's `templatefile` does, and reads the result.
    pub fn read_template(template: &Arc<SourceFile>, inputs: JobInputs) -> Self {
        let JobInputs { values, names, files, seed, .. } = inputs;
        let mut rendered = template_file::render(template, values, names, files, seed);
        rendered
            .diagnostics
            .iter_mut()
            .for_each(|it| it.redact(&rendered.secrets, names.sensitive));
        let secret_parts = rendered
            .file
            .as_ref()
            .map(|it| it.parts_giving(|text| rendered.secrets.is_declared_in(text)))
            .unwrap_or_default();
        let mut file = match &rendered.file {
            Some(text) => Self::read_with(text, inputs, rendered.secrets),
            None => Self {
                content: JobFileContent::Broken,
                variables: Vec::new(),
                diagnostics: Vec::new(),
            },
        };
        // A message about a rendered secret may quote any piece of it, which no mask would match.
        let is_on_secret =
            |span: Span| secret_parts.iter().any(|it| it.start < span.end && span.start < it.end);
        for it in file
            .diagnostics
            .iter_mut()
            .filter(|it| it.marks.first().is_some_and(|mark| is_on_secret(mark.span)))
        {
            it.marks.iter_mut().for_each(|mark| mark.label = None);
            it.message = "the secret that is rendered here makes the job file invalid".to_owned();
            it.help = Some(
                "quote it with jsonencode(), and escape any `${` in it with replace()".to_owned(),
            );
        }
        if let JobFileContent::Job(parsed) = &mut file.content {
            parsed.variables.splice(..0, rendered.variables.iter().map(|it| it.describe(names)));
            if rendered.has_used_seed
                && seed != HASHING_SEED
                && let JobFileContent::Job(fixed) =
                    Self::read_template(template, JobInputs { seed: HASHING_SEED, ..inputs })
                        .content
            {
                (parsed.spec_hash, parsed.job_to_hash) = (fixed.spec_hash, Some(fixed.job));
            }
        }
        file.variables.extend(rendered.variables.into_iter().map(|it| it.name));
        file.diagnostics.extend(rendered.diagnostics);
        file
    }

    /// `known` are the secrets that the text holds already.
    fn read_with(file: &Arc<SourceFile>, inputs: JobInputs, known: Secrets) -> Self {
        let without_job =
            |content, diagnostics| Self { content, variables: Vec::new(), diagnostics };
        let mut diagnostics = Vec::new();
        let evaluation = match read_api_json(file) {
            Some(evaluation) => evaluation,
            None => match syntax::parse(file, JsonStrings::Templates, &mut diagnostics) {
                Err(mut error) => {
                    error.redact(&known, inputs.names.sensitive);
                    return without_job(JobFileContent::Unparsable, vec![error]);
                }
                Ok(body) if !recognise::has_job(&body) => {
                    return without_job(
                        JobFileContent::NoJob(recognise::other_kind(&body)),
                        Vec::new(),
                    );
                }
                Ok(body) => evaluate(file, &body.into(), inputs),
            },
        };
        let Evaluation { job, variables: declared, secrets, job_to_hash, is_api_json, .. } =
            evaluation;
        let mut secrets =
            Secrets::from_iter([&secrets, &known]).with_not_sensitive(inputs.names.not_sensitive);
        let variables = declared.iter().map(|it| it.name.clone()).collect();
        job.iter().for_each(|(job, _)| secrets.learn_from(job));
        diagnostics.extend(evaluation.diagnostics);
        if let Some((job, _)) = &job {
            let place = |it: &Diagnostic| it.marks.first().map(|mark| mark.span);
            for found in placeholders::find(file, job, evaluation.undefined) {
                // The evaluator's own warning may know better what was meant.
                match diagnostics.iter_mut().find(|it| place(it) == place(&found)) {
                    Some(known) => known.severity = known.severity.min(found.severity),
                    None => diagnostics.push(found),
                }
            }
        }
        diagnostics
            .iter_mut()
            .for_each(|diagnostic| diagnostic.redact(&secrets, inputs.names.sensitive));
        let Some((job, root)) = job else {
            return Self { content: JobFileContent::Broken, variables, diagnostics };
        };
        let renamed = inputs.id.filter(|id| *id != job.id).map(|id| (root.head, id));
        let source = source_of(file, &declared, inputs.names, renamed, is_api_json);
        let in_namespace = |mut job: Job| {
            if let Some(id) = inputs.id.filter(|id| *id != job.id) {
                (job.id, job.name) = (id.to_owned(), id.to_owned());
            }
            inputs.preview.iter().for_each(|name| job.make_preview(name));
            Job { namespace: job.namespace.or_else(|| inputs.namespace.map(str::to_owned)), ..job }
        };
        let (job, job_to_hash) = (in_namespace(job), job_to_hash.map(in_namespace));
        let spec_hash = hash::spec_hash(job_to_hash.as_ref().unwrap_or(&job));
        let content = JobFileContent::Job(
            ParsedJob {
                job: job.into(),
                source_map: SourceMap::new(file.clone(), &root),
                spec_hash,
                secrets,
                source: source.into(),
                variables: declared.iter().map(|it| it.describe(inputs.names)).collect(),
                job_to_hash: job_to_hash.map(Arc::new),
                is_fit_for_agent: Arc::default(),
                is_valid: false,
            }
            .into(),
        );
        Self { content, variables, diagnostics }
    }

    /// Adds what `validate` finds, except findings that may only follow from errors already
    /// reported.
    pub fn validate(&mut self) {
        for diagnostic in
            self.diagnostics.iter_mut().filter(|it| it.severity == Severity::ErrorIfDeployed)
        {
            diagnostic.severity = Severity::Error;
        }
        let JobFileContent::Job(parsed) = &mut self.content else { return };
        let findings = if parsed.is_valid { Vec::new() } else { validate(&parsed.job) };
        parsed.is_valid = findings.is_empty();
        for finding in
            findings.into_iter().filter(|finding| !parsed.source_map.is_broken(&finding.path))
        {
            let mut diagnostic = finding.into_diagnostic(&parsed.source_map);
            diagnostic.redact(&parsed.secrets, &[]);
            if !self.diagnostics.contains(&diagnostic) {
                self.diagnostics.push(diagnostic);
            }
        }
    }
}

/// `renamed` has the job's header, and the ID that it gets.
fn source_of(
    file: &SourceFile,
    variables: &[Variable],
    names: SensitiveNames,
    renamed: Option<(Span, &str)>,
    is_api_json: bool,
) -> JobSource {
    let hidden =
        variables.iter().filter_map(|it| Some((it.secret_default(names)?, format!("{MASK:?}"))));
    let header = renamed
        .filter(|_| !syntax::is_json(&file.text))
        .map(|(span, id)| (span, format!("job {id:?}")));
    let mut edited = None;
    for (span, new) in BTreeMap::from_iter(hidden.chain(header)).into_iter().rev() {
        edited.get_or_insert_with(|| file.text.to_string()).replace_range(span.range(), &new);
    }
    let text = edited.map_or_else(|| file.text.clone(), Into::into);
    let variables = variables.iter().filter_map(|it| it.public_assignment(names)).collect();
    JobSource { text, variables, is_json: is_api_json }
}

fn read_api_json(file: &Arc<SourceFile>) -> Option<Evaluation> {
    let root =
        syntax::is_json(&file.text).then(|| syntax::parse_json(file, JsonStrings::Plain))?.ok()?;
    let evaluator = Evaluator::for_constants(file);
    let job = api_json::read(&evaluator, api_json::job_object(&root)?);
    Some(Evaluation {
        job,
        is_api_json: true,
        diagnostics: evaluator.into_diagnostics(),
        ..Evaluation::default()
    })
}

fn evaluate(file: &Arc<SourceFile>, body: &Arc<Body>, inputs: JobInputs) -> Evaluation {
    let constants = Evaluator::for_constants(file);
    let mut top = Reader::of_file(&constants, body.clone());
    let variables = read_variables(&mut top, inputs.values);
    let locals = top.blocks("locals", |block| block.all_attributes()).concat();
    let jobs = top.instances("job", 1);
    top.finish();

    let context = CallContext::new(inputs.files, inputs.seed);
    let values = variables.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
    let mut evaluator = constants.with_language(&context, Definitions::new(values, &locals));
    evaluator.taint = taint_of(&variables, inputs.names);
    evaluate_locals(&evaluator, &locals);
    if let Some((second, _)) = jobs.get(1) {
        evaluator.report(evaluator.error(
            second.header(),
            "a file can hold only one job; move this job to a file of its own",
        ));
    }
    let job = jobs.first().map(|(block, _)| {
        let mut reader = Reader::of_block(&evaluator, block, Scope::default());
        (blocks::job(&mut reader), reader.finish())
    });
    // The secrets are collected before the validation rules run, because values that a rule
    // computes never reach the job.
    let secrets = evaluator.taint.secrets();
    variables.iter().for_each(|variable| variable.check_rules(&evaluator));
    let undefined = evaluator.undefined.take();
    let mut diagnostics = evaluator.into_diagnostics();
    if job.is_none() && !diagnostics.iter().any(Diagnostic::is_error) {
        diagnostics
            .push(Diagnostic::error("there is no job in this file").at(file, Span::default()));
    }

    let with_fixed_seed = (context.has_used_seed() && inputs.seed != HASHING_SEED)
        .then(|| evaluate(file, body, JobInputs { seed: HASHING_SEED, ..inputs }));
    Evaluation {
        job,
        secrets,
        variables,
        is_api_json: false,
        diagnostics,
        undefined,
        job_to_hash: with_fixed_seed.and_then(|with_fixed_seed| Some(with_fixed_seed.job?.0)),
    }
}

/// Evaluates every local, because one that nothing uses must still be valid.
fn evaluate_locals(evaluator: &Evaluator, locals: &[Attribute]) {
    let mut seen = std::collections::BTreeSet::new();
    for Attribute { name, .. } in locals {
        if !seen.insert(&name.text) {
            let message = format!("this overrides an earlier `local.{}`", name.text);
            evaluator.report(evaluator.warning(name.span, message));
        }
        evaluator.or_report(evaluator.defined("local", &name.text, name.span));
    }
}
