//! Servers that `scripts/database.sh` runs on free loopback ports. Tests reach them with the servers' own clients.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use crate::support::{Sandbox, eventually};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/database.sh");
const KEEP_DATA: &str = r#"exec "$@""#;
pub const PASSWORD: &str = "weir-password";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    Maria,
}

impl Kind {
    pub fn pick<T>(self, postgres: T, maria: T) -> T {
        if self == Self::Postgres { postgres } else { maria }
    }
}

/// Makes one test for each server from a function that takes its [`Kind`].
macro_rules! on_both_servers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn postgres() {
                super::$test($crate::jdbc::server::Kind::Postgres);
            }

            #[test]
            fn mariadb() {
                super::$test($crate::jdbc::server::Kind::Maria);
            }
        }
    )+};
}
pub(super) use on_both_servers;

pub struct Server {
    kind: Kind,
    folder: Sandbox,
    port: u16,
    /// The script kills the server when its input closes, which it does at the latest when the tests end.
    script: Mutex<Option<Child>>,
}

impl Server {
    pub fn new(kind: Kind) -> Self {
        Self::started_by(kind, KEEP_DATA)
    }

    fn started_by(kind: Kind, shell: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { kind, folder: Sandbox::new(), port, script: Mutex::default() };
        server.launch(shell);
        server
    }

    pub fn start(&self) {
        self.launch(KEEP_DATA);
    }

    /// `shell` is a command line that runs its arguments.
    fn launch(&self, shell: &str) {
        let log = File::options().create(true).append(true).open(self.folder.path("log")).unwrap();
        let mut script = Command::new("sh");
        script.args(["-c", shell, "sh", SCRIPT, self.kind.pick("postgres", "mariadb")]).arg(self.folder.path(""));
        script.arg(self.port.to_string()).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut script = script.spawn().unwrap();
        let answers = || {
            self.client("weir")
                .stdin(Stdio::null())
                .output()
                .expect("the server's client is installed")
                .status
                .success()
        };
        assert!(
            eventually(|| answers() || script.try_wait().unwrap().is_some()) && answers(),
            "{}",
            fs::read_to_string(self.folder.path("log")).unwrap()
        );
        *self.script.lock().unwrap() = Some(script);
    }

    /// Kills the server, and keeps its data.
    pub fn stop(&self) {
        if let Some(mut script) = self.script.lock().unwrap().take() {
            script.wait().unwrap();
        }
    }

    /// Reads statements from its input, and prints rows with tabs between their values.
    fn client(&self, database: &str) -> Command {
        let (mut client, port) = (Command::new(self.kind.pick("psql", "mariadb")), self.port.to_string());
        match self.kind {
            Kind::Postgres => client
                .args([
                    "-XqAt",
                    "-F\t",
                    "-Pnull=NULL",
                    "-vON_ERROR_STOP=1",
                    "-h127.0.0.1",
                    "-p",
                    &port,
                    "-Uweir",
                    database,
                ])
                .envs([
                    ("PGPASSWORD", PASSWORD),
                    ("PGTZ", "UTC"),
                    ("PGCLIENTENCODING", "UTF8"),
                    ("PGSSLMODE", "disable"),
                ]),
            Kind::Maria => client
                .args([
                    "--no-defaults",
                    "-NBrn",
                    "--skip-ssl",
                    "--default-character-set=utf8mb4",
                    "-h127.0.0.1",
                    "-P",
                    &port,
                    "-uweir",
                    database,
                ])
                .arg("--init-command=SET time_zone = '+00:00'")
                .env("MYSQL_PWD", PASSWORD),
        };
        client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        client
    }

    /// A new database, after these statements.
    pub fn database(&self, setup: &str) -> Database<'_> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}", MADE.fetch_add(1, Ordering::Relaxed));
        Database { server: self, name: "weir".into() }.sql(&format!("CREATE DATABASE {name}"));
        let database = Database { server: self, name };
        database.sql(setup);
        database
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Database<'a> {
    server: &'a Server,
    name: String,
}

impl Database<'_> {
    /// A new database on the server of all tests that leave it running.
    pub fn new(kind: Kind, setup: &str) -> Database<'static> {
        // A static is never dropped, so a shell removes its folder.
        const REMOVE_DATA: &str = r#""$@"; rm -r "$3""#;
        static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::started_by(Kind::Postgres, REMOVE_DATA));
        static MARIA: LazyLock<Server> = LazyLock::new(|| Server::started_by(Kind::Maria, REMOVE_DATA));
        kind.pick(&POSTGRES, &MARIA).database(setup)
    }

    /// The rows that some statements give, sorted, with `|` between values.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        let mut client = self.server.client(&self.name).spawn().unwrap();
        client.stdin.take().unwrap().write_all(statements.as_bytes()).unwrap();
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut rows: Vec<_> =
            String::from_utf8(output.stdout).unwrap().lines().map(|row| row.replace('\t', "|")).collect();
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn count(&self, from: &str) -> usize {
        self.sql(&format!("SELECT COUNT(*) FROM {from}"))[0].parse().unwrap()
    }

    /// Keeps all others from a table while `work` runs.
    pub fn while_locked(&self, table: &str, work: impl FnOnce()) {
        let lock = self.server.kind.pick(format!("BEGIN; LOCK TABLE {table}"), format!("LOCK TABLES {table} WRITE"));
        let mut client = self.server.client(&self.name).spawn().unwrap();
        writeln!(client.stdin.as_ref().unwrap(), "{lock}; SELECT 1;").unwrap();
        assert_eq!(BufReader::new(client.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "1");
        work();
        client.wait().unwrap();
    }

    /// Whether a statement waits for [`while_locked`](Self::while_locked).
    pub fn has_waiter(&self) -> bool {
        let waiting = self.server.kind.pick(
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
            "information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'",
        );
        self.count(waiting) > 0
    }

    /// A table of the numbers from 1, in a column `n`.
    pub fn numbers(kind: Kind, last: usize) -> String {
        kind.pick(
            format!("generate_series(1, {last}) AS numbers (n)"),
            format!("(SELECT seq AS n FROM seq_1_to_{last}) AS numbers"),
        )
    }

    pub fn url(&self) -> String {
        format!("jdbc:{}://127.0.0.1:{}/{}", self.server.kind.pick("postgresql", "mysql"), self.server.port, self.name)
    }

    pub fn certificate(&self) -> PathBuf {
        self.server.folder.path("server.crt")
    }

    /// CREATE TABLE for the table that has the definition's first word as its name. `options` replace the usual ones.
    pub fn table(&self, definition: &str, options: &str) -> String {
        let (name, url, comma) =
            (definition.split(' ').next().unwrap(), self.url(), if options.is_empty() { "" } else { "," });
        let usual =
            [("connector", "jdbc"), ("url", &url), ("table-name", name), ("username", "weir"), ("password", PASSWORD)];
        let usual = usual.iter().filter(|(key, _)| !options.contains(&format!("'{key}'")));
        let usual: Vec<_> = usual.map(|(key, value)| format!("'{key}' = '{value}'")).collect();
        format!("CREATE TABLE {definition} WITH ({}{comma} {options});", usual.join(", "))
    }
}
