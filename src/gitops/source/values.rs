//! Gathering the values of variables, in Nomad's order of precedence.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Source;
use super::files::SettingsFiles;
use super::job_blocks::ValueSettings;
use super::open::OpenedSource;
use super::settings::Settings;
use super::tree;
use crate::gitops::sops::{self, Plaintext};
use crate::spec::jobspec::{
    Diagnostic, Provenance, SourceFile, VariableValues, clean_path, decode_lossily, limits,
};

pub struct Values {
    /// What a job gets that has no values of its own.
    pub common: VariableValues,
    /// The values of flags, which override a job's own too.
    flags: VariableValues,
    /// What each var file of `trueup.hcl` sets, by its path.
    files: BTreeMap<String, VariableValues>,
    /// The variables that `trueup.hcl` lists, and those that an encrypted file sets.
    pub sensitive: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
    /// The age recipients of each encrypted var file.
    pub recipients: Vec<Vec<String>>,
    /// The values that the user set explicitly, which are reported if no job declares them.
    pub explicit: Vec<ExplicitValue>,
}

pub struct ExplicitValue {
    variable: String,
    /// The flag, or the place in a file, that sets it.
    origin: String,
    /// A var file or an environment of `trueup.hcl` serves all of the source's jobs, also if one file is named.
    is_for_all_jobs: bool,
}

impl Values {
    pub fn gather(source: &Source, opened: &OpenedSource, settings: &Settings) -> Self {
        let mut this = Self {
            common: VariableValues::default(),
            flags: VariableValues::default(),
            files: BTreeMap::new(),
            sensitive: settings.sensitive.iter().map(|it| it.text.clone()).collect(),
            diagnostics: Vec::new(),
            recipients: Vec::new(),
            explicit: Vec::new(),
        };
        let files = SettingsFiles::new(source, opened);
        let of_jobs =
            settings.jobs.values().chain(settings.environment_jobs.values()).map(|it| &it.values);
        let own = settings.environment_jobs.values().map(|it| &it.values).chain([&settings.values]);
        let own =
            BTreeSet::from_iter(own.flat_map(|it| &it.var_files).map(|it| clean_path(&it.text)));
        for path in [&settings.values].into_iter().chain(of_jobs).flat_map(|it| &it.var_files) {
            let name = clean_path(&path.text);
            if !this.files.contains_key(&name) {
                let bytes = files.bytes(path).map_err(|error| this.diagnostics.push(error));
                // A preview gets no secret that its own block does not name.
                let is_withheld = |bytes: &Vec<u8>| {
                    settings.preview.is_some()
                        && !own.contains(&name)
                        && sops::is_encrypted(&decode_lossily(bytes).0)
                };
                let values = bytes
                    .ok()
                    .filter(|it| !is_withheld(it))
                    .map(|it| this.read_file(&opened.display_path(&name), &it, Provenance::Source));
                this.files.insert(name, values.unwrap_or_default());
            }
        }
        settings.values.names.iter().for_each(|name| this.note_explicit(&name.text, name.place()));
        this.explicit.iter_mut().for_each(|it| it.is_for_all_jobs = true);
        for path in &source.var_files {
            let (name, inside) = (path.to_string_lossy(), opened.path_of_own(path));
            let provenance =
                if inside.is_some() { Provenance::Source } else { Provenance::CommandLine };
            // A base has its own version of a committed file.
            let bytes = match inside.filter(|_| source.base.is_some() || opened.tree.is_on_disk()) {
                Some(inside) => opened.tree.read(&inside, limits::FILE_BYTES),
                None => tree::read_from_disk(path, limits::FILE_BYTES),
            };
            match bytes {
                Ok(bytes) => {
                    let values = this.read_file(&name, &bytes, provenance);
                    this.flags.extend(&values);
                }
                Err(error) => {
                    this.diagnostics.push(Diagnostic::error(format!("the var file {name} {error}")))
                }
            }
        }
        for (name, text) in &source.vars {
            this.flags.set(name, text, "--var".into(), Provenance::CommandLine);
            this.note_explicit(name, "--var".into());
        }
        for (name, text) in &source.env_vars {
            this.common.set(name, text, format!("NOMAD_VAR_{name}"), Provenance::Environment);
        }
        this.common = this.with(&[&settings.values]);
        this
    }

    /// The common values, overridden by these in turn, and then by the flags.
    pub fn with(&self, own: &[&ValueSettings]) -> VariableValues {
        let mut values = self.common.clone();
        for ValueSettings { var_files, vars, .. } in own {
            var_files
                .iter()
                .filter_map(|it| self.files.get(&clean_path(&it.text)))
                .for_each(|it| values.extend(it));
            values.extend(vars);
        }
        values.extend(&self.flags);
        values
    }

    fn read_file(&mut self, name: &str, bytes: &[u8], provenance: Provenance) -> VariableValues {
        let mut values = VariableValues::default();
        self.add_file(&mut values, name, bytes, provenance);
        values
    }

    fn add_file(
        &mut self,
        values: &mut VariableValues,
        name: &str,
        bytes: &[u8],
        provenance: Provenance,
    ) {
        let file = match SourceFile::decode(name, bytes) {
            Ok(file) => file,
            Err(mut error) => {
                error.redact_values();
                return self.diagnostics.push(error);
            }
        };
        if sops::is_encrypted(&file.text) {
            return self.add_encrypted_file(values, &file);
        }
        let before = self.diagnostics.len();
        let names = values.set_from_file(&file, provenance, &mut self.diagnostics);
        self.diagnostics[before..].iter_mut().for_each(Diagnostic::redact_values);
        if [".yaml", ".yml", ".env"].iter().any(|it| name.ends_with(it)) {
            let help = "this file is not encrypted; YAML and dotenv are read only once SOPS has encrypted them";
            self.diagnostics[before..].iter_mut().for_each(|it| it.help = Some(help.to_owned()));
        }
        let (mut line, mut counted) = (1, 0);
        for (variable, span) in names {
            // The message shows no snippet, because the line holds the value, which may be a
            // secret.
            line += file.text.get(counted..span.start).unwrap_or_default().matches('\n').count();
            counted = span.start;
            self.note_explicit(&variable, format!("{name}:{line}"));
        }
    }

    fn add_encrypted_file(
        &mut self,
        values: &mut VariableValues,
        SourceFile { name, text, .. }: &SourceFile,
    ) {
        self.recipients.push(sops::recipients_of(name, text));
        let plain = match sops::decrypt(name, text, &sops::Keys::from_environment()) {
            Ok(Plaintext::Text(text)) => decode_lossily(text.as_bytes()).0,
            Ok(Plaintext::Tree(tree)) => serde_json::Value::from(tree).to_string(),
            Err(error) => return self.diagnostics.push(Diagnostic::error(error.to_string())),
        };
        let (file, mut errors) = (SourceFile::new(name, plain), Vec::new());
        let names = values.set_from_file(&file, Provenance::Source, &mut errors);
        // Only the line number is reported, because even an error's message may quote the file.
        if let Some(error) = errors.iter().find(|it| it.is_error()) {
            let line = error.marks.first().map_or(1, |mark| file.line_of(mark.span.start));
            let message =
                format!("{name} is not a valid var file once decrypted: see its line {line}");
            self.diagnostics.push(Diagnostic::error(message));
        }
        for (variable, _) in names {
            self.note_explicit(&variable, name.clone());
            self.sensitive.push(variable);
        }
    }

    fn note_explicit(&mut self, variable: &str, origin: String) {
        self.explicit.push(ExplicitValue {
            variable: variable.to_owned(),
            origin,
            is_for_all_jobs: false,
        });
    }

    /// Reports the values from flags that are not `declared`. `only_file` is the job file that the user
    /// named, as it is shown.
    pub fn undeclared_by_flags(
        &self,
        declared: &BTreeSet<&str>,
        only_file: Option<&str>,
    ) -> Vec<Diagnostic> {
        let lack =
            only_file.map_or("no job declares".into(), |file| format!("{file} does not declare"));
        self.undeclared(false, declared, &lack)
    }

    pub fn undeclared_by_environment(&self, declared: &BTreeSet<&str>) -> Vec<Diagnostic> {
        self.undeclared(true, declared, "no job declares")
    }

    fn undeclared(
        &self,
        is_for_all_jobs: bool,
        declared: &BTreeSet<&str>,
        lack: &str,
    ) -> Vec<Diagnostic> {
        let report = |ExplicitValue { variable, origin, .. }: &ExplicitValue| {
            Diagnostic::error(format!("{origin} sets `{variable}`, which {lack}"))
                .help("correct the name, or delete the value")
                .suggest(variable, declared.iter().copied())
        };
        let given = self.explicit.iter().filter(|it| it.is_for_all_jobs == is_for_all_jobs);
        let unknown = given.filter(|it| !declared.contains(it.variable.as_str()));
        unknown.take(limits::DIAGNOSTICS).map(report).collect()
    }
}
