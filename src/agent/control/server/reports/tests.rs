use std::sync::Arc;

use serde_json::{Value, json};

use super::admit;
use crate::agent::control::scheduler::Scheduler;
use crate::agent::control::server::views;
use crate::agent::control::state::{Command, Registration, State};
use crate::api::AllocReport;
use crate::model::{NodeId, Time};

struct OneAllocation {
    state: State,
    id: String,
}

impl OneAllocation {
    fn with_services(services: Value) -> Self {
        let capacity = json!({"CpuMhz": 9_000, "MemoryMb": 9_000, "DiskMb": 9_000});
        let node = json!({"ID": "n", "NodePool": "default", "Capacity": capacity,
            "Drivers": {"raw_exec": {"Healthy": true}}});
        let node = Command::PutNode(Arc::new(serde_json::from_value(node).unwrap()));
        let mut state = State::default();
        state.apply(node, Time(1)).unwrap();
        register(&mut state, services);
        let id = state.allocs().next().unwrap().id.to_string();
        Self { state, id }
    }

    fn admit(&self, node: &str, tasks: Value, services: Value) -> Option<AllocReport> {
        let report = json!({"id": self.id, "status": "running", "description": "é".repeat(9_000),
            "tasks": tasks, "health": null, "services": services});
        let report: AllocReport = serde_json::from_value(report).unwrap();
        let mut all = admit(&self.state, &NodeId::from(node.to_owned()), vec![report; 3]);
        assert!(all.len() <= 1);
        all.pop()
    }

    fn instance(&self, name: &str, tags: Value) -> Value {
        json!([{"ID": format!("_trueup-n-{}-t", self.id), "Name": name, "Tags": tags,
            "Address": "10.0.0.1"}])
    }

    fn tags_kept(&self, instance: Value) -> Option<Vec<String>> {
        Some(self.admit("n", json!({}), instance)?.services.pop()?.tags)
    }
}

fn register(state: &mut State, services: Value) {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Services": services});
    let job = json!({"ID": "web", "Meta": {"a-b": "shop"}, "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
    let job = views::stored_form(serde_json::from_value(job).unwrap());
    let eval = Default::default();
    let registration = Registration { job, stopped: false, expect_index: None, force: false, eval };
    state.apply(Command::Register(registration), Time(1)).unwrap();
    let decisions = Scheduler::default().round(state, Time(1), state.index()).unwrap();
    state.apply(decisions, Time(1)).unwrap();
}

#[test]
fn a_report_is_cut_to_the_nodes_own_tasks_and_to_a_bounded_size() {
    let one = OneAllocation::with_services(json!([]));
    let events = Value::from_iter((0..99).map(|nth| json!({"Time": nth, "Type": "x".repeat(999)})));
    let tasks = json!({"t": {"Events": events}, "invented": {}});
    assert_eq!(one.admit("other", tasks.clone(), json!([])), None);

    let report = one.admit("n", tasks, one.instance("web", json!([]))).unwrap();
    assert_eq!((report.description.len(), report.services.len()), (8 << 10, 0));
    assert_eq!(Vec::from_iter(report.tasks.keys()), ["t"]);
    let events = &report.tasks["t"].events;
    assert_eq!((events.len(), events[31].time), (32, Time(98)));
}

#[test]
fn a_service_has_only_a_name_and_tags_that_its_job_declares() {
    let tags = json!(["host=${NOMAD_META_a_b}.test", "port=${NOMAD_PORT_http}/tcp", "${open"]);
    let service = json!({"Name": "${NOMAD_JOB_NAME}", "Provider": "nomad", "Tags": tags});
    let one = OneAllocation::with_services(json!([service]));

    let honest = ["host=shop.test", "port=80/tcp", "${open"];
    assert_eq!(one.tags_kept(one.instance("web", json!(honest))).unwrap(), honest);
    assert_eq!(one.tags_kept(one.instance("bank", json!([]))), None);
    for (field, value) in
        [("ID", json!("another")), ("IsConsul", json!(true)), ("Address", json!("a.test"))]
    {
        let mut instance = one.instance("web", json!([]));
        instance[0][field] = value;
        assert_eq!(one.tags_kept(instance), None, "{field}");
    }
    let one = OneAllocation::with_services(
        json!([{"Name": "web", "Provider": "nomad", "Tags": [tags[0], tags[1]]}]),
    );
    let forged = one.instance("web", json!(["host=bank.test", "port=1/tcp"]));
    assert_eq!(one.tags_kept(forged).unwrap(), ["port=1/tcp"]);
}

#[test]
fn an_update_in_place_leaves_no_gap_in_the_catalogue() {
    let named = |name| json!([{"Name": name, "Provider": "nomad", "Tags": [name]}]);
    let mut one = OneAllocation::with_services(named("old"));
    let report = one.admit("n", json!({}), one.instance("old", json!(["old"]))).unwrap();
    one.state.apply(Command::Report(vec![report]), Time(1)).unwrap();
    register(&mut one.state, named("new"));

    for name in ["old", "new"] {
        let mut instance = one.instance(name, json!([name]));
        instance[0]["Health"] = "warning".into();
        assert_eq!(one.tags_kept(instance).unwrap(), [name]);
    }
}
