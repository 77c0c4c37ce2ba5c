//! A real Chromium, driven through chromedriver.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use trueup::testing::{Background, PortRange, until, until_true};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: String,
    driver: Background,
    _home: TempDir,
    _ports: PortRange,
}

/// It runs curl, which is in this thread's network, as the driver is.
fn call(url: &str, body: &Value) -> Option<Value> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--max-time", "80", "--json", &body.to_string(), url]);
    Some(serde_json::from_slice::<Value>(&curl.output().unwrap().stdout).ok()?["value"].take())
}

impl Browser {
    pub fn start() -> Self {
        let (ports, home) = (PortRange::reserve(), tempfile::tempdir().unwrap());
        let mut driver = Command::new("chromedriver");
        driver
            .arg(format!("--port={}", ports.first()))
            .env("HOME", home.path())
            .env("TMPDIR", home.path());
        let driver = Background::start(driver.process_group(0));
        driver.until_it_says("started successfully");
        let args = [
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-breakpad",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let sessions = format!("http://127.0.0.1:{}/session", ports.first());
        let made = call(&sessions, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let session = format!(
            "{sessions}/{}",
            made["sessionId"].as_str().unwrap_or_else(|| panic!("{made}"))
        );
        Self { session, driver, _home: home, _ports: ports }
    }

    fn try_to(&self, route: &str, body: Value) -> Option<Value> {
        call(&format!("{}/{route}", self.session), &body).filter(|it| it.get("error").is_none())
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.try_to("url", json!({"url": url})).unwrap();
    }

    /// The value of a JavaScript expression, or null while a page is being replaced.
    pub fn value(&self, expression: &str) -> Value {
        self.try_to("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    /// The text that is seen in each element which a selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.value(&format!(
            "[...document.querySelectorAll({selector:?})].map(it => it.innerText ?? it.textContent)"
        ));
        serde_json::from_value(texts).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_it_shows(&self, selector: &str, text: &str) {
        until_true(&format!("{selector} shows {text:?}"), || {
            self.texts(selector).iter().any(|it| it.contains(text))
        });
    }

    /// Clicks the first link or button whose text begins so.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let path =
            format!("//main//*[self::a or self::button][starts-with(normalize-space(), {text:?})]");
        until(&format!("{text:?} is clicked"), || {
            let found = self.try_to("element", json!({"using": "xpath", "value": path}))?;
            self.try_to(&format!("element/{}/click", found[ELEMENT].as_str()?), json!({}))
        });
    }

    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.try_to("actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// What the console has had since the last call, such as a breach of the content security policy.
    pub fn errors(&self) -> Value {
        self.try_to("se/log", json!({"type": "browser"})).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page showed:\n{}", self.texts("body").concat());
        }
        let _ = kill_process_group(Pid::from_raw(self.driver.pid()).unwrap(), Signal::KILL);
    }
}
