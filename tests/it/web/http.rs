//! Requests to the servers that tests have started.

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::support::PATIENCE;

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

pub fn get(url: &str) -> Answer {
    send(Method::GET, url, |request| request).unwrap()
}

pub fn send(
    method: Method,
    url: &str,
    complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> reqwest::Result<Answer> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = Client::builder().no_proxy().timeout(PATIENCE).build()?;
        let response = complete(client.request(method, url)).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer { status, headers, body: response.text().await? })
    })
}
