//! A broker that `scripts/kafka.sh` fetches and runs on free loopback ports.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;

use crate::support::{Sandbox, eventually};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka.sh");
const KEEP_DATA: &str = r#"exec "$@""#;
/// The password of the users `admin` and `guest`.
pub const PASSWORD: &str = "hunter2";

pub struct Broker {
    folder: Sandbox,
    /// For plain clients, for the controller, and for clients with TLS and SASL.
    ports: [u16; 3],
    /// The script stops the broker when its input closes, which it does at the latest when the tests end.
    script: Mutex<Option<Child>>,
}

impl Broker {
    /// The broker of all tests that leave it running.
    pub fn shared() -> &'static Self {
        // A static is never dropped, so a shell removes its folder.
        static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::started_by(r#""$@"; rm -r "$3""#));
        &SHARED
    }

    pub fn new() -> Self {
        Self::started_by(KEEP_DATA)
    }

    fn started_by(shell: &str) -> Self {
        assert!(
            Command::new(SCRIPT).arg("fetch").status().unwrap().success(),
            "fetching Kafka needs Java 17 and Maven"
        );
        let ports =
            [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port());
        let broker = Self { folder: Sandbox::new(), ports, script: Mutex::default() };
        broker.keytool("-genkeypair -keyalg EC -dname CN=broker -ext san=ip:127.0.0.1");
        broker.keytool("-exportcert -rfc -file broker.pem");
        broker.launch(shell);
        broker
    }

    fn keytool(&self, arguments: &str) {
        let arguments = arguments.split(' ').chain(["-keystore", "broker.p12", "-storepass", PASSWORD]);
        let output = Command::new("keytool").args(arguments).current_dir(self.folder.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    pub fn start(&self) {
        self.launch(KEEP_DATA);
    }

    /// `shell` is a command line that runs its arguments.
    fn launch(&self, shell: &str) {
        let ([plain, controller, secure], folder) = (self.ports, self.folder.path("").display().to_string());
        let settings = format!(
            "listeners=PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{secure}
             auto.create.topics.enable=false
             transaction.abort.timed.out.transaction.cleanup.interval.ms=500
             ssl.keystore.location={folder}/broker.p12
             ssl.keystore.password={PASSWORD}
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
             listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                 required user_admin=\"{PASSWORD}\" user_guest=\"{PASSWORD}\";
             listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
             --add-scram=SCRAM-SHA-512=[name=admin,password={PASSWORD}]
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS;User:admin"
        );
        let log = File::options().create(true).append(true).open(self.folder.path("broker.log")).unwrap();
        let mut script = Command::new("sh");
        script.args(["-c", shell, "sh", SCRIPT, "run", &folder]).args([plain, controller].map(|port| port.to_string()));
        script.args(settings.lines().map(str::trim)).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        *self.script.lock().unwrap() = Some(script.spawn().unwrap());
        let admin = self.admin();
        let answers =
            || admin.inner().fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|all| !all.brokers().is_empty());
        assert!(eventually(answers), "{}", fs::read_to_string(self.folder.path("broker.log")).unwrap());
    }

    /// Shuts the broker down, and keeps its data.
    pub fn stop(&self) {
        if let Some(mut script) = self.script.lock().unwrap().take() {
            script.wait().unwrap();
        }
    }

    /// Kills the broker, and keeps its data.
    pub fn crash(&self) {
        let mut script = self.script.lock().unwrap().take().expect("the broker is running");
        writeln!(script.stdin.as_mut().unwrap(), "crash").unwrap();
        script.wait().unwrap();
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    /// The options by which a table reaches the broker through TLS and SASL.
    pub fn secure_options(&self, mechanism: &str, user: &str, password: &str) -> String {
        let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
        format!(
            "'properties.bootstrap.servers' = '127.0.0.1:{}', 'properties.security.protocol' = 'SASL_SSL',
             'properties.ssl.truststore.location' = '{}', 'properties.sasl.mechanism' = '{mechanism}',
             'properties.sasl.jaas.config' =
               'org.apache.kafka.common.security.{module}LoginModule required username=\"{user}\" password=\"{password}\";'",
            self.ports[2],
            self.folder.path("broker.pem").display()
        )
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address()).set("reconnect.backoff.max.ms", "200");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop();
    }
}
