//! Reads `scaling`, which is horizontal in a group and vertical in a task.

use crate::model::Scaling;
use crate::spec::jobspec::Reader;

pub fn group_scaling(b: &mut Reader) -> Scaling {
    scaling(b, "horizontal")
}

pub fn task_scaling(b: &mut Reader) -> Scaling {
    if !matches!(b.label().as_str(), "cpu" | "mem") {
        b.report(
            b.evaluator
                .error(b.location.head, "a task's `scaling` must be labelled \"cpu\" or \"mem\""),
        );
    }
    scaling(b, &format!("vertical_{}", b.label()))
}

fn scaling(b: &mut Reader, default_type: &str) -> Scaling {
    let written_type = Some(b.get::<String>("type")).filter(|it| !it.is_empty());
    Scaling {
        min: b.get("min"),
        max: if default_type == "horizontal" { b.required("max") } else { b.get("max") },
        policy: b.config("policy"),
        enabled: b.get("enabled"),
        scaling_type: written_type.unwrap_or_else(|| default_type.into()),
        ..Scaling::default()
    }
}
