//! Pages, tokens, rate limits and outages, from a stand-in for a registry.

use serde_json::json;
use trueup::testing::Sandbox;

use super::{JSON, rows};
use crate::support::images::tagged;
use crate::support::web_server::WebServer;

const TAGS: &str = "/v2/web/tags/list";

fn use_image(sandbox: &Sandbox, name: &str, port: u16) {
    sandbox.write(
        &format!("{name}.nomad.hcl"),
        &tagged(name, &format!("127.0.0.1:{port}/{name}"), "1.0"),
    );
}

fn tags(names: &[&str]) -> Vec<u8> {
    json!({"tags": names}).to_string().into_bytes()
}

#[test]
fn every_page_is_read_and_the_token_stays_with_its_registry() {
    let (registry, mirror, sandbox) = (WebServer::start(), WebServer::start(), Sandbox::new());
    use_image(&sandbox, "web", registry.port);
    let realm = registry.serve("/token", r#"{"token": "let-in"}"#);
    registry.reply(
        "/v2/",
        &format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{realm}\",service=\"r\""),
        b"",
        false,
    );
    registry.reply(
        TAGS,
        "200 OK\r\nLink: </second?next=opaque>; rel=\"next\"",
        &tags(&["1.0", "1.1"]),
        false,
    );
    let last = mirror.serve("/third", tags(&["1.3", "1.9\"\nevil"]));
    registry.reply(
        "/second",
        &format!("200 OK\r\nLink: <{last}>; rel=\"next\""),
        &tags(&["1.2"]),
        false,
    );
    assert_eq!(rows(&sandbox.ok(JSON)), ["web 1.0 1.3 outdated"]);
    assert!(registry.requests("/second")[0].contains("Bearer let-in"));
    assert!(!mirror.requests("/third")[0].contains("let-in"));
}

#[test]
fn it_backs_off_for_as_long_as_the_registry_asks() {
    let (registry, sandbox) = (WebServer::start(), Sandbox::new());
    use_image(&sandbox, "web", registry.port);
    registry.reply(TAGS, "429 Slow\r\nRetry-After: 2", b"", false);
    let running = sandbox.spawn(JSON);
    running.until_it_says("trying again in 2s");
    registry.serve(TAGS, tags(&["1.0", "1.1"]));
    assert_eq!(rows(&running.finish().exits(0)), ["web 1.0 1.1 outdated"]);

    registry.reply(TAGS, "429 Slow\r\nRetry-After: 3600", b"", false);
    assert_eq!(rows(&sandbox.run(JSON).exits(7).says("429")), ["web 1.0 ? unknown"]);
}

#[test]
fn one_registrys_trouble_hides_no_other_result_and_is_never_up_to_date() {
    let (good, bad, sandbox) = (WebServer::start(), WebServer::start(), Sandbox::new());
    good.serve(TAGS, tags(&["1.0", "1.1"]));
    use_image(&sandbox, "web", good.port);
    use_image(&sandbox, "down", sandbox.ports.first());
    bad.reply("/v2/error/tags/list", "500 Oops", b"", false);
    bad.serve("/v2/page/tags/list", "<html>Log in</html>");
    bad.serve("/v2/empty/tags/list", r#"{"tags": null}"#);
    bad.reply(
        "/v2/half/tags/list",
        "200 OK\r\nLink: </gone>; rel=\"next\"",
        &tags(&["1.0"]),
        false,
    );
    ["error", "page", "empty", "half", "absent"]
        .iter()
        .for_each(|it| use_image(&sandbox, it, bad.port));
    let output = sandbox.run(&[JSON, &["--write", "--detailed-exitcode"]].concat()).exits(7);
    let mut wanted = ["absent", "down", "empty", "error", "half", "page"]
        .map(|it| format!("{it} 1.0 ? unknown"))
        .to_vec();
    wanted.push("web 1.0 1.1 outdated".to_owned());
    assert_eq!(rows(&output), wanted);
    output.says("Updated 1 image");
}
