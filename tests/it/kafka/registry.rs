//! A stand-in for Confluent's schema registry, written from its API reference. It has the three calls that weir makes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// `me:hunter2`, which every request must show.
const AUTHORIZATION: &str = "Basic bWU6aHVudGVyMg==";

pub struct Registry {
    pub address: String,
    /// Subjects with their schemas, whose ids count from 1.
    schemas: Arc<Mutex<Vec<(String, String)>>>,
}

impl Registry {
    pub fn new(schemas: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let schemas = Arc::new(Mutex::new(schemas.iter().map(|schema| (String::new(), schema.to_string())).collect()));
        let registry = Self { address: listener.local_addr().unwrap().to_string(), schemas: Arc::clone(&schemas) };
        thread::spawn(move || {
            listener.incoming().for_each(|stream| serve(&stream.unwrap(), &mut schemas.lock().unwrap()))
        });
        registry
    }

    /// The options that choose a format for the `key` or the `value`.
    pub fn options(&self, part: &str, format: &str) -> String {
        format!(
            "'{part}.format' = '{format}', '{part}.{format}.url' = 'http://{}',
             '{part}.{format}.basic-auth.credentials-source' = 'USER_INFO',
             '{part}.{format}.basic-auth.user-info' = 'me:hunter2'",
            self.address
        )
    }

    pub fn add(&self, subject: &str, schema: &str) {
        self.schemas.lock().unwrap().push((subject.to_owned(), schema.to_owned()));
    }

    pub fn subjects(&self) -> Vec<String> {
        self.schemas.lock().unwrap().iter().map(|(subject, _)| subject.clone()).collect()
    }
}

fn serve(mut stream: &TcpStream, schemas: &mut Vec<(String, String)>) {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header =
        |name| head.iter().filter_map(|line| line.split_once(": ")).find(|(key, _)| key.eq_ignore_ascii_case(name));
    let mut body = vec![0; header("content-length").map_or(0, |(_, length)| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let (status, answer) = match head[0].split([' ', '/']).collect::<Vec<_>>()[..] {
        _ if header("authorization").is_none_or(|(_, given)| given != AUTHORIZATION) => {
            (401, json!({"error_code": 401, "message": "Unauthorized"}))
        }
        ["GET", "", "schemas", "ids", id, ..] => match schemas.get(id.parse::<usize>().unwrap() - 1) {
            Some((_, schema)) => (200, json!({"schema": schema})),
            None => (404, json!({"error_code": 40403, "message": "Schema not found"})),
        },
        ["GET", "", "subjects", subject, "versions", "latest", ..] => {
            match schemas.iter().rfind(|(known, _)| known == subject) {
                Some((_, schema)) => (200, json!({"schema": schema})),
                None => (404, json!({"error_code": 40401, "message": "Subject not found"})),
            }
        }
        ["POST", "", "subjects", subject, "versions", ..] => {
            let schema = serde_json::from_slice::<Value>(&body).unwrap()["schema"].as_str().unwrap().to_owned();
            let entry = (subject.to_owned(), schema);
            if !schemas.contains(&entry) {
                schemas.push(entry.clone());
            }
            (200, json!({"id": schemas.iter().position(|known| *known == entry).unwrap() + 1}))
        }
        _ => (404, json!({"error_code": 404, "message": "Not Found"})),
    };
    write!(stream, "HTTP/1.1 {status} \r\nConnection: close\r\n\r\n{answer}").unwrap();
}
