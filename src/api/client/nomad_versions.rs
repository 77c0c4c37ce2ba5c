//! Refuses by name what an older Nomad lacks. It would drop a field that it does not know without a word.
//!
//! A token may not be allowed to read Nomad's version, so Nomad is asked to parse a job that has the setting.

use reqwest::Method;
use serde_json::{Value, json};

use super::errors::{ClientError, ClientResult};
use super::transport::Client;
use crate::model::{Job, ResourceKey, ResourceKind};

/// A setting that came with Nomad 1.8 or later: the blocks around it, how it is written, and where it is in JSON.
struct Setting(&'static [&'static str], &'static str, &'static str);

const GROUP: &str = "group \"g\"";
const TASK: &str = "task \"t\"";
/// It came together with dynamic host volumes.
const STICKY: Setting = Setting(&[GROUP, "volume \"v\""], "sticky = true", "Volumes.*.Sticky");

const SETTINGS: &[Setting] = &[
    STICKY,
    Setting(&[], "ui {}", "UI"),
    Setting(&[GROUP], "disconnect {}", "Disconnect"),
    Setting(&[GROUP], "max_run_duration = \"1s\"", "MaxRunDuration"),
    Setting(&[GROUP, "network"], "cni {}", "Networks.*.CNI"),
    Setting(
        &[GROUP, "network", "port \"p\""],
        "ignore_collision = true",
        "ReservedPorts.*.IgnoreCollision",
    ),
    Setting(&[GROUP, "service"], "kind = \"api-gateway\"", "Services.*.Kind"),
    Setting(&[GROUP, "service"], "weights {}", "Services.*.Weights"),
    Setting(&[GROUP, "service", "check"], "notes = \"n\"", "Checks.*.Notes"),
    Setting(
        &[GROUP, "service", "check"],
        "failures_before_warning = 1",
        "Checks.*.FailuresBeforeWarning",
    ),
    Setting(
        &[GROUP, "service", "connect", "sidecar_service", "proxy"],
        "transparent_proxy {}",
        "Proxy.TransparentProxy",
    ),
    Setting(&[GROUP, TASK], "schedule {}", "Tasks.*.Schedule"),
    Setting(&[GROUP, TASK], "secret \"s\" {}", "Tasks.*.Secrets"),
    Setting(&[GROUP, TASK, "artifact"], "chown = true", "Artifacts.*.Chown"),
    Setting(&[GROUP, TASK, "artifact"], "insecure = true", "Artifacts.*.GetterInsecure"),
    Setting(&[GROUP, TASK, "identity"], "filepath = \"f\"", "Identit*.Filepath"),
    Setting(&[GROUP, TASK, "identity"], "extra_claims = []", "Identit*.ExtraClaims"),
    Setting(&[GROUP, TASK, "resources"], "secrets = 1", "Resources.SecretsMB"),
    Setting(&[GROUP, TASK, "template"], "once = true", "Templates.*.Once"),
    Setting(
        &[GROUP, TASK, "template", "change_script"],
        "run_on_first_render = true\ncommand = \"c\"\nfail_on_error = true",
        "ChangeScript.RunOnFirstRender",
    ),
    Setting(&[GROUP, TASK, "volume_mount"], "selinux_label = \"z\"", "VolumeMounts.*.SELinuxLabel"),
];

impl Setting {
    fn name(&self) -> &'static str {
        self.1.split(' ').next().unwrap_or_default()
    }

    fn job_file(&self) -> String {
        let blocks = ["job \"j\""].iter().chain(self.0);
        blocks.rfold(self.1.to_owned(), |inside, block| format!("{block} {{\n{inside}\n}}"))
    }

    /// `path` has the names of the fields down to one, with dots between them.
    fn is_at(&self, path: &str) -> bool {
        let (above, field) = self.2.split_once('*').unwrap_or(("", self.2));
        path.ends_with(&format!(".{}", field.trim_start_matches('.'))) && path.contains(above)
    }
}

/// The fields that have a value other than their type's default. The maps that users name the keys of are left out.
fn add_fields_in_use(value: &Value, path: String, into: &mut Vec<String>) {
    const FREE_FORM: [&str; 9] = [
        "Config",
        "Env",
        "Meta",
        "CanaryMeta",
        "Header",
        "GetterOptions",
        "GetterHeaders",
        "Policy",
        "TaggedAddresses",
    ];
    match value {
        Value::Array(items) => {
            items.iter().for_each(|it| add_fields_in_use(it, path.clone(), into))
        }
        Value::Object(fields) => {
            let own = fields.iter().filter(|it| !FREE_FORM.contains(&it.0.as_str()));
            own.for_each(|(name, it)| add_fields_in_use(it, format!("{path}.{name}"), into));
            // A volume's name is the user's too.
            into.extend((!path.contains(".Volumes.")).then_some(path));
        }
        _ if [json!(null), json!(false), json!(0), json!("")].contains(value) => {}
        _ => into.push(path),
    }
}

impl Client {
    pub(super) async fn check_settings_are_known(&self, job: &Job) -> ClientResult<()> {
        if !self.is_nomad() {
            return Ok(());
        }
        let (mut in_use, mut lacked) = (Vec::new(), Vec::new());
        add_fields_in_use(&json!(job), String::new(), &mut in_use);
        for setting in SETTINGS.iter().filter(|it| in_use.iter().any(|path| it.is_at(path))) {
            if self.lacks(setting, &job.key().namespace).await? {
                lacked.push(format!("`{}`", setting.name()));
            }
        }
        if lacked.is_empty() {
            return Ok(());
        }
        Err(ClientError::Rejected(format!(
            "this Nomad is too old for {}, and would ignore it",
            lacked.join(", ")
        )))
    }

    /// Why Nomad would refuse to store a variable or a volume of this name, if that is known beforehand.
    pub async fn rejection_of(&self, key: &ResourceKey) -> ClientResult<Option<String>> {
        let why = match key.kind {
            _ if !self.is_nomad() => return Ok(None),
            ResourceKind::Variable if is_reserved(&key.name) => {
                "under nomad/, Nomad takes only nomad/jobs, nomad/sentinel, the paths below them, and nomad/job-templates/NAME"
            }
            ResourceKind::Volume if self.lacks(&STICKY, &key.namespace).await? => {
                "dynamic host volumes need Nomad 1.10"
            }
            _ => return Ok(None),
        };
        Ok(Some(why.to_owned()))
    }

    /// A token that may only plan cannot ask, but one that may submit a job can.
    async fn lacks(&self, setting: &Setting, namespace: &str) -> ClientResult<bool> {
        let request = self
            .request(Method::POST, "jobs/parse", namespace)
            .json(&json!({"JobHCL": setting.job_file()}));
        match self.call_ignoring_reply(request).await {
            Err(ClientError::Rejected(why)) => Ok(why.contains(&format!("\"{}\"", setting.name()))
                && why.contains("not expected here")),
            Ok(()) | Err(ClientError::Denied { .. } | ClientError::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn is_reserved(path: &str) -> bool {
    match Vec::from_iter(path.split('/'))[..] {
        ["nomad", "jobs" | "sentinel", ..] | ["nomad", "job-templates", _] => false,
        ["nomad", ..] => true,
        _ => false,
    }
}
