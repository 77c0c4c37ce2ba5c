//! What a load gives the planner that no command prints.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::{EnclosingSource, LoadCache, LoadedJob, LoadedSource, SkipReason, Source};
use crate::model::JobKey;
use crate::model::Relation;

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(path, text)| folder.write(path, text));
        folder
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn source(&self, path: &str) -> Source {
        Source::at(self.0.path().join(path).to_str().unwrap())
    }

    fn git(&self, line: &str) -> String {
        let output = Command::new("git")
            .env_clear()
            .envs(std::env::var("PATH").map(|path| ("PATH", path)))
            .args(["-c", "user.name=Ada", "-c", "user.email=ada@example.com"])
            .args(line.split(' '))
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn commit(&self, subject: &str) -> String {
        self.git(&format!("commit --allow-empty -m {subject}"));
        self.git("rev-parse HEAD")
    }
}

fn job(id: &str, more: &str) -> String {
    let task = "task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\n}";
    format!("job \"{id}\" {{\n{more}\n{task}\n}}")
}

fn paths(loaded: &LoadedSource) -> Vec<&str> {
    loaded.jobs.iter().map(|job| job.path.as_str()).collect()
}

#[test]
fn a_named_file_comes_with_what_is_valid_of_its_source() {
    let settings = r#"
        exclude = ["drafts/**"]
        secret "db" { file = "lost.yaml" }
        job "web" { after = ["db", "broken"] }
        job "x" { after = ["y"] }
        job "y" { after = ["x"] }
    "#;
    let folder = Folder::with(&[
        ("trueup.hcl", settings),
        ("drafts/web.txt", &job("web", "")),
        ("jobs/db.nomad", &job("db", "meta { a = uuidv4() }")),
        ("broken.nomad", "job \"broken\" {"),
        ("twin1.nomad", &job("twin", "")),
        ("twin2.nomad", &job("twin", "")),
        ("x.nomad", &job("x", "")),
        ("y.nomad", &job("y", "")),
    ]);
    let loaded = folder.source("drafts/web.txt").load().unwrap();
    assert_eq!(loaded.only_file.as_deref(), Some("drafts/web.txt"));
    assert_eq!(paths(&loaded), ["drafts/web.txt", "jobs/db.nomad"]);
    assert_eq!(loaded.jobs[0].after, ["db", "broken"].map(|id| JobKey::new("default", id)));
    let invalid = loaded.skipped.iter().filter(|(_, why)| **why == SkipReason::Invalid);
    assert_eq!(
        invalid.map(|(path, _)| path).collect::<Vec<_>>(),
        ["broken.nomad", "lost.yaml", "twin1.nomad", "twin2.nomad", "x.nomad", "y.nomad"]
    );
    assert!(loaded.warnings.is_empty() && loaded.enclosing.is_empty());
}

#[test]
fn without_settings_a_file_is_read_alone_and_lists_the_folders_above() {
    let folder =
        Folder::with(&[("a/b/web.nomad", &job("web", "")), ("a/b/db.nomad", &job("db", ""))]);
    let check = || {
        let owner = |path| folder.source(path).load().unwrap().owner;
        let loaded = folder.source("a/b/web.nomad").load().unwrap();
        assert_eq!((paths(&loaded), &loaded.owner), (vec!["web.nomad"], &owner("a/b")));
        let expected = [("a", "b/"), ("", "a/b/")]
            .map(|(path, prefix)| EnclosingSource { owner: owner(path), prefix: prefix.into() });
        assert_eq!(loaded.enclosing[..2], expected);
        loaded.enclosing.len()
    };
    check();
    folder.git("init");
    folder.git("remote add origin https://git.example/shop.git");
    assert_eq!(check(), 2);
}

#[test]
fn destroy_needs_only_the_settings_and_never_takes_a_file_for_its_source() {
    let settings = "name = \"shop\"\nenvironment \"prod\" { var_files = [\"lost.hcl\"] }";
    let folder = Folder::with(&[
        ("trueup.hcl", settings),
        ("jobs/db.nomad", &job("db", "")),
        ("jobs/broken.nomad", "job {"),
    ]);
    std::os::unix::fs::symlink("nowhere", folder.0.path().join("jobs/link")).unwrap();
    let deleted = ["jobs/deleted.nomad.hcl", "gone/web.nomad"];
    for file in ["jobs/db.nomad", "jobs/broken.nomad", "jobs/link"].into_iter().chain(deleted) {
        let loaded =
            folder.source(file).load_for_destroy().unwrap().members.remove(0).loaded.unwrap();
        assert_eq!((loaded.owner.as_str(), loaded.only_file.as_deref()), ("shop", Some(file)));
        assert_eq!(paths(&loaded), ["jobs/db.nomad"]);
    }
    let in_prod = Source { environment: Some("prod".into()), ..folder.source("jobs/db.nomad") };
    assert!(
        in_prod.load_for_destroy().unwrap().members.remove(0).loaded.unwrap().only_file.is_some()
    );
    let whole = folder.source("").load_for_destroy().unwrap().members.remove(0).loaded.unwrap();
    assert!(whole.only_file.is_none() && whole.jobs.is_empty());
    for missing in ["jobs/folder", "gone/folder"] {
        assert!(folder.source(missing).load_for_destroy().is_err(), "{missing}");
    }
}

#[test]
fn only_a_pure_rename_has_the_old_jobs_hash() {
    let (random, named) = ("meta { a = uuidv4() }", "name = \"Report\"");
    let (prod, test) = ("namespace = \"prod\"", "namespace = \"test\"");
    for (before, after, moved_from, is_pure) in [
        ("", "", "old", true),
        (random, random, "old", true),
        (named, named, "old", true),
        (prod, prod, "old", true),
        (test, prod, "test/old", true),
        ("", prod, "default/old", true),
        ("", "priority = 60", "old", false),
    ] {
        let folder = Folder::with(&[("a.nomad", &job("old", before))]);
        let old = folder.source("").load().unwrap().jobs[0].clone();
        folder.write("a.nomad", &job("new", after));
        folder.write("trueup.hcl", &format!("job \"new\" {{ moved_from = {moved_from:?} }}"));
        let moved = folder.source("").load().unwrap().jobs[0].moved_from.clone().unwrap();
        assert_eq!(moved.job, old.job.key());
        assert_eq!(moved.spec_hash == old.spec_hash, is_pure, "{before} to {after}");
    }
}

#[test]
fn protected_jobs_are_listed_by_label() {
    let settings = "job \"a\" { prune = false }\njob \"prod/c\" { prune = false }";
    let source = Folder::with(&[("trueup.hcl", settings)]);
    assert_eq!(source.source("").load().unwrap().settings.protected_jobs(), ["a", "prod/c"]);
}

#[test]
fn a_commit_has_diverged_only_if_the_history_proves_it() {
    let folder = Folder::with(&[]);
    folder.git("init -b main");
    let [_, fork, first] = ["root", "fork", "first"].map(|it| folder.commit(it));
    let [_, _, last] = ["second", "third", "last"].map(|it| folder.commit(it));
    folder.git("branch first HEAD~3");
    folder.git(&format!("switch -c side {fork}"));
    let side = folder.commit("side");
    folder.git("switch -c merged");
    folder.git("merge main -m merge");
    let url = format!("file://{}", folder.0.path().display());
    folder.git(&format!("clone --depth 1 -b main {url} tip"));
    folder.git(&format!("clone --depth 2 --no-single-branch {url} shallow"));
    let unseen = "1".repeat(40);
    for (clone, own, other, expected) in [
        ("", "main", &last, Relation::Contains),
        ("", "main", &first, Relation::Contains),
        ("", "first", &last, Relation::Older),
        ("", "main", &side, Relation::Diverged),
        ("", "main", &unseen, Relation::Missing),
        ("", "main", &first[..8].to_owned(), Relation::Unknown),
        ("tip", "main", &first, Relation::Unknown),
        ("shallow", "first", &side, Relation::Diverged),
        ("shallow", "main", &first, Relation::Unknown),
        // It contains `first`, behind the cut. The two have a merge base all the same.
        ("shallow", "merged", &first, Relation::Unknown),
    ] {
        let source = Source { reference: Some(own.into()), ..folder.source(clone) };
        let relation = source.load().unwrap().revision.relation_to(other);
        assert_eq!(relation, expected, "{own} to {other} in `{clone}`");
    }
}

/// Each file, with the texts that it may have. An empty one stands for no file.
fn files_that_jobs_are_made_from() -> Vec<(&'static str, Vec<String>)> {
    let texts = |all: &[&str]| Vec::from_iter(all.iter().map(|it| (*it).to_owned()));
    let with_meta = |id: &str, declared: &str, values: &[&str]| {
        let text = |value| format!("{declared}\n{}", job(id, &format!("meta {{ a = {value} }}")));
        Vec::from_iter(values.iter().map(text))
    };
    let word = "variable \"word\" { default = \"plain\" }";
    let reads = [
        "try(file(\"note.txt\"), \"none\")",
        "fileexists(\"note.txt\")",
        "try(templatefile(\"note.txt\", { x = 1 }), \"none\")",
        "join(\"\", fileset(\".\", \"*.txt\"))",
    ];
    let settings = [
        "environment \"e\" {}",
        "environment \"e\" { var_files = [\"values.hcl\"] }",
        "environment \"e\" { namespace = \"shop\" }",
        "sensitive = [\"word\"]\nenvironment \"e\" {}",
        "job \"web\" { vars = { word = \"own\" } }\nenvironment \"e\" {}",
    ];
    vec![
        ("web.nomad", with_meta("web", word, &["var.word", "upper(var.word)", "1", "var.none"])),
        ("db.nomad", with_meta("db", "", &reads)),
        ("note.txt", texts(&["", "one", "two ${x}"])),
        ("values.hcl", texts(&["word = \"a\"", "word = \"b\"", "\n\nword = \"b\"", "word = [1]"])),
        ("trueup.hcl", texts(&settings)),
    ]
}

/// Checks that the cache changes nothing, and returns the jobs if every member of the source is valid.
fn load_both_ways(source: &Source, cache: &LoadCache, step: u32) -> Option<Vec<Arc<LoadedJob>>> {
    let [fresh, cached] = [source.load_all(), source.load_with_cache(cache)].map(|loaded| {
        loaded?.members.into_iter().map(|it| it.loaded).collect::<Result<Vec<_>, _>>()
    });
    let [expected, found] = [&fresh, &cached].map(|result| {
        let describe = |loaded: &LoadedSource| {
            let jobs = loaded.jobs.iter().map(|it| {
                let masked = serde_json::to_string(&it.secrets).unwrap();
                let settings = (&it.after, &it.moved_from, &it.autoscaled);
                format!("{:?}", (&it.path, &it.job, &it.spec_hash, &it.source, masked, settings))
            });
            let LoadedSource { warnings, skipped, siblings, revision, .. } = loaded;
            format!("{:?}", (Vec::from_iter(jobs), warnings, skipped, siblings, &revision.commit))
        };
        let members = result.as_ref().map_err(|error| format!("{error:?}"))?;
        Ok::<_, String>(Vec::from_iter(members.iter().map(describe)))
    });
    assert_eq!(found, expected, "step {step}");
    Some(cached.ok()?.iter().flat_map(|it| it.jobs.to_vec()).collect())
}

#[test]
fn a_cache_changes_no_result_over_random_edits() {
    let files = files_that_jobs_are_made_from();
    let folder = Folder::with(&[("still.nomad", &job("still", ""))]);
    files.iter().for_each(|(path, texts)| folder.write(path, &texts[0]));
    folder.git("init");
    let (mut rng, cache) = (fastrand::Rng::with_seed(0), LoadCache::default());
    let (mut earlier, mut valid, mut reused) = (Vec::new(), 0, 0);
    for step in 0..200 {
        let (path, texts) = rng.choice(&files).unwrap();
        match rng.choice(texts).unwrap().as_str() {
            "" => drop(fs::remove_file(folder.0.path().join(path))),
            text => folder.write(path, text),
        }
        let reference = (step % 4 == 0).then(|| (folder.git("add -A"), folder.commit("edit")).1);
        let source = Source { reference, environment: Some("e".into()), ..folder.source("") };
        let cached = load_both_ways(&source, &cache, step);
        if let Some(jobs) = cached {
            let jobs = Vec::from_iter(jobs.iter().map(|it| it.job.clone()));
            valid += 1;
            reused +=
                jobs.iter().filter(|job| earlier.iter().any(|it| Arc::ptr_eq(it, job))).count();
            earlier = jobs;
        }
    }
    assert!(valid > 50 && reused > valid, "{valid} valid reads reused {reused} jobs");
}

/// Each file, with its usual texts and then with those that concern other files, or are wrong.
fn files_of_two_sources() -> Vec<(&'static str, Vec<String>, Vec<String>)> {
    let word = "variable \"word\" { default = \"plain\" }";
    let meta = |id: &str, value: &str| job(id, &format!("meta {{ a = {value} }}"));
    let versions = |id: &str| Vec::from_iter(["1", "2", "3"].map(|it| meta(id, it)));
    let web = |more: &str| format!("{word}\n{}", job("web", more));
    let settings = |job: &str| format!("sensitive = [\"word\"]\njob \"web\" {{\n{job}\n}}");
    vec![
        (
            "a/web.nomad",
            vec![web(""), web("meta { a = var.word }"), web("priority = 7")],
            vec![
                job("web", ""),
                web("node_pool = \"gpu\""),
                web("locals {}"),
                web("").replace("task \"t\"", "task \"other\""),
                format!("locals {{ a = 1 }}\nlocals {{ a = 2 }}\n{}", web("")),
            ],
        ),
        (
            "a/deep/db.nomad",
            versions("db"),
            vec![job("renamed", ""), job("web", ""), "job {".into(), String::new()],
        ),
        (
            "b/mail.nomad",
            [versions("mail"), vec![meta("mail", "file(\"../a/deep/db.nomad\")")]].concat(),
            vec![meta("mail", "file(\"../notes/one.txt\")"), meta("mail", "file(\"mail.nomad\")")],
        ),
        ("notes/one.txt", vec!["one".into(), "two".into()], vec![String::new()]),
        (
            "a/trueup.hcl",
            vec![settings("after = [\"db\"]\nautoscaled = [\"t\"]")],
            vec![settings("moved_from = \"site\""), settings("vars = { word = \"own\" }")],
        ),
        (".gitattributes", vec!["# Nothing".into()], vec!["*.nomad eol=crlf".into()]),
    ]
}

#[test]
fn a_commit_that_is_reloaded_gives_what_a_whole_load_does() {
    let files = files_of_two_sources();
    let folder = Folder::with(&[
        ("trueup.hcl", "sources = [\"a\", \"b\"]"),
        ("still.nomad", &job("still", "")),
    ]);
    folder.git("init");
    let source = Source { reference: Some("HEAD".into()), ..folder.source("") };
    let (mut rng, cache) = (fastrand::Rng::with_seed(0), LoadCache::default());
    let (mut earlier, mut reloads) = (Vec::new(), 0);
    for step in 0..300 {
        for (path, usual, others) in &files {
            let is_new = step == 0 || rng.u8(..3) == 0;
            let texts = if step > 0 && rng.u8(..5) == 0 { others } else { usual };
            match rng.choice(texts).unwrap().as_str() {
                _ if !is_new => {}
                "" => drop(fs::remove_file(folder.0.path().join(path))),
                text => folder.write(path, text),
            }
        }
        folder.git("add -A");
        folder.commit("edit");
        let jobs = load_both_ways(&source, &cache, step).unwrap_or_default();
        // Only a reload keeps the very same job.
        let kept = jobs.iter().zip(&earlier).filter(|(new, old)| Arc::ptr_eq(new, old)).count();
        reloads += usize::from(kept > 0 && kept < jobs.len());
        earlier = jobs;
    }
    assert!(reloads > 20, "only {reloads} commits that change a job were reloaded");
}
