//! The ways in which git may have checked a repository out. Each remedy that a message gives is run.

use std::fs;

use trueup::testing::{Background, CommandOutput, Sandbox};

use crate::support::repository::{GitSandbox, job};
use crate::support::tasks::IDLE;

fn follow_the_remedy(sandbox: &Sandbox, refusal: &CommandOutput) {
    let said = refusal.output();
    let command = said
        .split('`')
        .find(|it| it.starts_with("git "))
        .unwrap_or_else(|| panic!("no remedy in {said}"));
    Background::start(sandbox.program("sh").args(["-c", command]).current_dir(&sandbox.repo))
        .finish()
        .exits(0);
}

/// Makes the sandbox work in a clone of its repository, and returns the URL of the first one.
fn work_in_a_clone(sandbox: &mut Sandbox, flags: &[&str]) -> String {
    let url = format!("file://{}", sandbox.repo.display());
    sandbox.git(&["config", "uploadpack.allowFilter", "true"]);
    sandbox.git(&[&["clone", "-q"], flags, &[&url, "../clone"]].concat());
    sandbox.repo = sandbox.path("clone");
    url
}

fn job_that_reads(files: &[&str]) -> String {
    let lines = files.iter().enumerate().map(|(nth, it)| format!("file{nth} = file({it:?})\n"));
    crate::support::tasks::job(
        "web",
        IDLE,
        "count = 0",
        &format!("meta {{\n{}}}", String::from_iter(lines)),
    )
}

#[test]
fn a_sparse_or_split_index_is_refused_with_its_remedy() {
    for (change, cause) in [
        (
            &["sparse-checkout", "set", "--cone", "--sparse-index", "jobs"][..],
            "its index is sparse",
        ),
        (&["update-index", "--split-index"], "its index is split"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("jobs/a.nomad.hcl", &job("a"));
        sandbox.write("other/notes.txt", "text");
        sandbox.commit("Add a job");
        sandbox.git(change);
        follow_the_remedy(&sandbox, &sandbox.run(&["validate", "jobs"]).exits(3).says(cause));
        sandbox.ok(&["plan", "--local"]).says("create").never_says("uncommitted");
    }
}

#[test]
fn a_job_is_never_deployed_without_what_a_sparse_checkout_leaves_out() {
    for (kept, value) in [
        (&["/jobs/", "/conf/"][..], r#""plain""#),
        (&["/jobs/", "/trueup.hcl"], r#"fileexists("../conf/a.txt")"#),
        (&["/jobs/", "/trueup.hcl"], r#"try(file("conf/a.txt"), "")"#),
        (
            &["/jobs/", "/trueup.hcl"],
            r#"join("", [for it in fileset("..", "conf/*") : file("../${it}")])"#,
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("trueup.hcl", "name = \"shop\"\n");
        sandbox.write("conf/a.txt", "text");
        sandbox.write("jobs/web.nomad.hcl", &job_that_reads(&["x"]).replace(r#"file("x")"#, value));
        sandbox.commit("Add a job");
        sandbox.git(&[&["sparse-checkout", "set", "--no-cone"], kept].concat());
        sandbox.run(&["validate", "jobs/web.nomad.hcl"]).exits(3).says("is not checked out");
        follow_the_remedy(
            &sandbox,
            &sandbox.run(&["validate"]).exits(3).says("is not checked out"),
        );
        sandbox.ok(&["validate"]);
    }
}

#[test]
fn attributes_links_and_submodules_are_read_as_git_reads_them() {
    let (mut sandbox, library) = (Sandbox::with_jobs(&["web"]), Sandbox::new());
    library.write("lf.bat", "one\n");
    library.write("crlf.txt", "one\r\n");
    library.commit("Add files");
    let allow = ["-c", "protocol.file.allow=always", "submodule"];
    sandbox.git(&[&allow[..], &["add", "-q", library.repo.to_str().unwrap(), "lib"]].concat());
    let rules =
        "[attr]win text eol=crlf\n* text=auto\n*.bat win\n\"a b\" eol=crlf\n*.{c,h} eol=crlf\n";
    sandbox.write(".gitattributes", rules);
    let names = ["a.bat", "a b", "a.c", "own", "link", "lib/lf.bat", "lib/crlf.txt"];
    names[..4].iter().for_each(|name| sandbox.write(name, "one\n"));
    std::os::unix::fs::symlink("a.c", sandbox.repo.join("link")).unwrap();
    sandbox.write("web.nomad.hcl", &job_that_reads(&names));
    sandbox.commit("Add a job");
    let values = |sandbox: &Sandbox, source: &str| {
        let job = sandbox.ok(&["render", source]).json();
        let meta = &job["Job"]["TaskGroups"][0]["Tasks"][0]["Meta"];
        Vec::from_iter(
            (0..names.len()).map(|nth| meta[format!("file{nth}")].as_str().unwrap().to_owned()),
        )
    };
    let url = work_in_a_clone(&mut sandbox, &[]);
    sandbox.run(&["validate"]).exits(3).says("the submodule lib is not checked out");
    sandbox.git(&[&allow[..], &["update", "-q", "--init"]].concat());
    let as_git_writes = names.map(|it| fs::read_to_string(sandbox.repo.join(it)).unwrap());
    assert_eq!(values(&sandbox, &url), as_git_writes);
    assert_eq!(values(&sandbox, "."), as_git_writes);

    fs::write(sandbox.repo.join(".git/info/attributes"), "own eol=crlf\n").unwrap();
    for name in ["own", "link"] {
        fs::remove_file(sandbox.repo.join(name)).unwrap();
    }
    sandbox.git(&["config", "core.symlinks", "false"]);
    sandbox.git(&["checkout", "own", "link"]);
    assert_eq!(fs::read_to_string(sandbox.repo.join("own")).unwrap(), "one\r\n");
    assert_eq!(values(&sandbox, "."), as_git_writes);
}

#[test]
fn attributes_may_start_with_a_bom_and_have_no_rule_in_utf16() {
    let rule = "\u{feff}*.bat eol=crlf\r\n";
    let utf16 = Vec::from_iter(rule.encode_utf16().flat_map(u16::to_le_bytes));
    for (saved, expected) in [(rule.as_bytes(), "one\r\n"), (&utf16, "one\n")] {
        let mut sandbox = Sandbox::new();
        fs::write(sandbox.repo.join(".gitattributes"), saved).unwrap();
        sandbox.write("run.bat", "one\n");
        sandbox.write("web.nomad.hcl", &job_that_reads(&["run.bat"]));
        sandbox.commit("Add a job");
        let url = work_in_a_clone(&mut sandbox, &[]);
        let seen_by_git = sandbox.git(&["check-attr", "eol", "run.bat"]);
        assert_eq!(seen_by_git.contains("crlf"), expected.contains('\r'));
        for source in [".", &url] {
            let job = sandbox.ok(&["render", source]).json();
            assert_eq!(job["Job"]["TaskGroups"][0]["Tasks"][0]["Meta"]["file0"], expected);
        }
    }
}

#[test]
fn a_partial_clone_is_read_and_a_commit_that_it_lacks_is_refused_with_its_remedy() {
    let mut sandbox = Sandbox::with_jobs(&["a"]);
    sandbox.write("a.nomad.hcl", &job("a").replace("600", "700"));
    sandbox.commit("Sleep longer");
    work_in_a_clone(&mut sandbox, &["--filter=blob:none"]);
    sandbox.ok(&["validate"]);
    follow_the_remedy(
        &sandbox,
        &sandbox.run(&["plan", "--base", "HEAD~"]).exits(7).says("partial clone"),
    );
    sandbox.ok(&["plan", "--base", "HEAD~"]).says("600");
}

#[test]
fn refs_in_a_reftable_are_named_as_the_cause() {
    let sandbox = Sandbox::with_jobs(&["a"]);
    // As `git clone --ref-format=reftable` writes it, which an older git cannot do.
    let settings = "[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n";
    fs::write(sandbox.repo.join(".git/config"), settings).unwrap();
    sandbox.run(&["validate"]).exits(7).says("reftable").says("--ref-format=files");
}

#[test]
fn every_checkout_of_a_commit_has_the_line_ends_of_its_remote() {
    let mut sandbox = Sandbox::new();
    sandbox.write("kept.txt", "stored\r\nso\r\n");
    sandbox.commit("Store a file with CRLF");
    sandbox.write(".gitattributes", "*.bat eol=crlf\n/raw/** -text\n");
    for name in ["plain.txt", "run.bat"] {
        sandbox.write(name, "one\ntwo\n");
    }
    sandbox.write("raw/data", "one\r\ntwo\n");
    let job = job_that_reads(&["plain.txt", "run.bat", "raw/data", "kept.txt"]);
    sandbox.write("web.nomad.hcl", &job.replace("meta {", "meta {\nown = <<T\nthree\nfour\nT"));
    sandbox.commit("Add a job");
    sandbox.ok(&["apply", "--local"]);
    let meta = sandbox.get("/v1/job/web")["TaskGroups"][0]["Tasks"][0]["Meta"].clone();
    let stored = ["file0", "file1", "file2", "file3"].map(|it| meta[it].as_str().unwrap());
    assert_eq!(stored, ["one\ntwo\n", "one\r\ntwo\r\n", "one\r\ntwo\n", "stored\r\nso\r\n"]);

    let url = work_in_a_clone(&mut sandbox, &["-c", "core.autocrlf=true"]);
    assert_eq!(fs::read_to_string(sandbox.repo.join("plain.txt")).unwrap(), "one\r\ntwo\r\n");
    for source in [".", &url] {
        sandbox.ok(&["plan", "--local", "--detailed-exitcode", source]);
    }
}

#[test]
fn an_lfs_pointer_is_never_taken_for_content() {
    let sandbox = Sandbox::new();
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n",
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest("the words"))
    );
    sandbox.write("words.txt", &pointer);
    sandbox.write("web.nomad.hcl", &job_that_reads(&["words.txt"]));
    sandbox.commit("Add a job");
    for flags in [&["validate"][..], &["validate", "--ref", "HEAD"]] {
        sandbox.run(flags).exits(3).says("Git LFS pointer");
    }
    sandbox.write("words.txt", "the words");
    sandbox.ok(&["plan", "--local"]).never_says("uncommitted");
    sandbox.write("words.txt", "others");
    sandbox.ok(&["plan", "--local"]).says("uncommitted");
}

#[test]
fn a_name_that_is_both_a_branch_and_a_tag_must_be_written_in_full() {
    let sandbox = Sandbox::with_jobs(&["a"]);
    sandbox.git(&["tag", "live"]);
    sandbox.git(&["branch", "live"]);
    assert_eq!(sandbox.changes(&["--ref", "live"]), ["create a"]);
    sandbox.add_jobs(&["b"]);
    sandbox.git(&["branch", "-f", "live"]);
    sandbox.plan_json(&["--ref", "live"]).exits(3).says("ambiguous");
    assert_eq!(sandbox.changes(&["--ref", "refs/heads/live"]), ["create a", "create b"]);
    assert_eq!(sandbox.changes(&["--ref", "refs/tags/live"]), ["create a"]);
}

fn owner(sandbox: &Sandbox) -> serde_json::Value {
    sandbox.plan_json(&[]).exits(0).json()["owner"].clone()
}

#[test]
fn a_renamed_remote_or_a_mirror_is_the_same_owner() {
    let sandbox = Sandbox::with_jobs(&["a"]);
    for change in [
        &["remote", "add", "origin", "https://git.test/shop/jobs.git"][..],
        &["remote", "add", "backup", "https://git.test/ada/copy.git"],
        &["remote", "rename", "origin", "upstream"],
        &["config", "url.https://mirror.test/.insteadOf", "https://git.test/"],
        &["config", "url.git@git.test:.insteadOf", "corp:"],
        &["remote", "set-url", "upstream", "corp:shop/jobs"],
    ] {
        sandbox.git(change);
        assert_eq!(owner(&sandbox), "git.test/shop/jobs", "after {change:?}");
    }
}

mod sshd {
    use super::*;

    #[test]
    #[ignore = "needs ssh"]
    fn an_ssh_alias_is_the_same_owner() {
        let sandbox = Sandbox::with_jobs(&["a"]);
        fs::create_dir_all(sandbox.path(".ssh")).unwrap();
        fs::write(sandbox.path(".ssh/config"), "Host work\n  HostName git.test\n").unwrap();
        for url in ["git@work:shop/jobs.git", "work:shop/jobs", "ssh://git@work:2222/shop/jobs.git"]
        {
            sandbox.git(&["config", "remote.origin.url", url]);
            assert_eq!(owner(&sandbox), "git.test/shop/jobs", "{url}");
        }
    }
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn the_checkout_of_another_user_is_refused_with_its_remedy() {
        let sandbox = Sandbox::with_jobs(&["a"]);
        Background::start(sandbox.program("chown").args(["-R", "65534"]).arg(&sandbox.repo))
            .finish()
            .exits(0);
        follow_the_remedy(&sandbox, &sandbox.run(&["validate"]).exits(7).says("another user"));
        sandbox.ok(&["validate"]);
    }
}
