//! Headless Chromium, driven through `chromedriver`.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::http;
use crate::support::{Process, Sandbox, eventually};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
];

pub struct Browser {
    /// The URL of the WebDriver session.
    session: String,
    _driver: Process,
    _profile: Sandbox,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = Sandbox::new();
        let mut driver = profile.spawn(Command::new("chromedriver").arg("--port=0").env("HOME", profile.path("")));
        let port = driver.announces(Process::stdout, "successfully on port ", '.');
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path("chromium").display()));
        // SAFETY: `geteuid` takes nothing and cannot fail.
        if unsafe { libc::geteuid() } == 0 {
            // Chromium does not start as root otherwise.
            flags.push("--no-sandbox".into());
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let started = post(&sessions, &json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{sessions}/{}", started["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver, _profile: profile };
        browser.visit(url);
        browser
    }

    pub fn visit(&self, url: &str) {
        self.command("url", &json!({"url": url}));
    }

    fn command(&self, path: &str, body: &Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }

    /// The value of a JavaScript expression, in which `found` is the list of elements that a selector finds.
    pub fn evaluate(&self, selector: &str, expression: &str) -> Value {
        let script = format!("const found = [...document.querySelectorAll(arguments[0])]; return {expression}");
        self.command("execute/sync", &json!({"script": script, "args": [selector]}))
    }

    /// The visible text of each element that a selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.evaluate(selector, "found.map((element) => element.innerText)")).unwrap()
    }

    /// Waits until one such element has all these texts.
    #[track_caller]
    pub fn shows(&self, selector: &str, parts: &[&str]) {
        self.shows_while(selector, parts, || ());
    }

    /// Likewise, and does something before each look.
    #[track_caller]
    pub fn shows_while(&self, selector: &str, parts: &[&str], mut act: impl FnMut()) {
        let is_shown = || {
            act();
            self.texts(selector).iter().any(|text| parts.iter().all(|part| text.contains(part)))
        };
        assert!(eventually(is_shown), "no {parts:?} in {:?}\n{:?}", self.texts(selector), self.complaints());
    }

    pub fn click(&self, selector: &str) {
        let found = self.command("element", &json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("element/{element}/click"), &json!({}));
    }

    pub fn prefer(&self, color_scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": color_scheme}]});
        self.command("goog/cdp/execute", &json!({"cmd": "Emulation.setEmulatedMedia", "params": features}));
    }

    /// The console's new warnings and errors, which include failed requests and breaches of the page's policy.
    pub fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", &json!({"type": "browser"}))).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver alone would leave Chromium running.
        http::send(Method::DELETE, &self.session, |request| request).ok();
    }
}

fn post(url: &str, body: &Value) -> Value {
    http::send(Method::POST, url, |request| request.body(body.to_string())).unwrap().json()["value"].take()
}
