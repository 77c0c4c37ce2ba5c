//! Job files in the encodings and line endings that editors and shells produce.

use std::fs;

use trueup::testing::Sandbox;

use crate::support::rendering::{RenderSandbox, job};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_gives_the_clean_files_result() {
    let sandbox = Sandbox::new();
    let task = "env { V = \"${var.größe} ☃\" } # blåbær";
    let files = [
        ("a.nomad.hcl", format!("variable \"größe\" {{}}\n{}", job("a", task))),
        ("prod values.hcl", "# værdier\ngröße = \"stór\"\n".to_owned()),
        (
            "trueup.hcl",
            "environment \"prod\" {\n  var_files = [\"prod values.hcl\"]\n}\n".to_owned(),
        ),
    ];
    let ways: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace("  ", "\t").into(),
        |text| text.trim_end().into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    let folder = sandbox.repo.join("mine dokumenter/jobber på tur");
    fs::create_dir_all(&folder).unwrap();
    for save in ways {
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), save(text)).unwrap());
        let file = folder.join("a.nomad.hcl");
        assert_eq!(sandbox.rendered_value(&[file.to_str().unwrap(), "--env", "prod"]), "stór ☃");
        let result = sandbox.ok(&["validate", folder.to_str().unwrap(), "--env", "prod"]);
        assert_eq!(result.output(), "1 job is valid.\n");
    }
}

#[test]
fn a_heredoc_keeps_its_crlf_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nomad", &job("a", "env {\nV = <<-EOT\n  one\n  EOT\n}").replace('\n', "\r\n"));
    assert_eq!(sandbox.rendered_value(&["a.nomad"]), "one\r\n");
    sandbox.ok(&["validate"]).says("warning: this heredoc keeps its Windows line endings");
}

#[test]
fn another_encoding_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let latin1: Vec<_> = job("a", "user = \"åse\"").chars().map(|c| c as u8).collect();
    fs::write(sandbox.repo.join("a.hcl"), latin1).unwrap();
    sandbox.run(&["validate"]).exits(3).says("not valid UTF-8").says("a.hcl:8:");
}
