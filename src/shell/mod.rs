//! The `weir` command.

mod interactive;
mod log;
mod output;
mod script;
mod state;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use self::log::LogFormat;
use self::output::Format;
use crate::cluster::{Cluster, PEERS_VARIABLE, PROCESS_VARIABLE};
use crate::error::{Result, error};
use crate::session::{Session, StartOptions};

/// Runs Flink SQL on streams. With no command, it opens a shell.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    /// How results are printed
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
    /// The folder for checkpoints [default: .weir]
    #[arg(long, global = true, value_name = "DIR", env = "WEIR_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Discard the jobs' saved state, and start from the beginning
    #[arg(long, global = true)]
    fresh: bool,
    /// Also report each checkpoint
    #[arg(long, short, global = true)]
    verbose: bool,
    /// How errors, warnings and notices are written
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: LogFormat,
    /// Serve a page of the jobs, with /metrics and /health, at this port of 127.0.0.1, or at HOST:PORT
    #[cfg(feature = "web")]
    #[arg(long, global = true, value_name = "ADDRESS")]
    web: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script and wait for its jobs
    Run {
        /// The script, or - for standard input
        #[arg(required_unless_present = "execute", conflicts_with = "execute")]
        file: Option<PathBuf>,
        /// Run these statements
        #[arg(long, short, value_name = "SQL", allow_hyphen_values = true)]
        execute: Option<String>,
        /// A job that has finished stays finished
        #[arg(long)]
        once: bool,
        /// Run as one process of the cluster that has these addresses. It needs WEIR_CLUSTER_SECRET
        #[arg(long, value_name = "HOST:PORT,...", env = PEERS_VARIABLE, requires = "process")]
        peers: Option<String>,
        /// This process's position among the peers, from 0
        #[arg(long, value_name = "N", env = PROCESS_VARIABLE, requires = "peers")]
        process: Option<usize>,
    },
    /// List the jobs in the state folder, or copy one's newest checkpoint out as a savepoint
    State {
        /// The job's id
        #[arg(requires = "savepoint")]
        job: Option<String>,
        /// The new savepoint's folder
        #[arg(long, value_name = "DIR", requires = "job")]
        savepoint: Option<PathBuf>,
    },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::to_standard_error(cli.common.verbose, cli.common.log_format);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(|cause| error!(External, "cannot start: {cause}"));
    match runtime.and_then(|runtime| run(cli, &runtime)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, common }: Cli, runtime: &tokio::runtime::Runtime) -> Result<()> {
    let mut session = Session::new();
    session.read_environment();
    session.start =
        StartOptions { state_dir: common.state_dir.clone(), fresh: common.fresh, ..StartOptions::default() };
    #[cfg(feature = "web")]
    let _page = common.web.as_ref().map(|address| serve_page(&session, address)).transpose()?;
    match command {
        None => interactive::run(session, common.format, runtime),
        Some(Command::Run { file, execute, once, peers, process }) => {
            if let Some((peers, process)) = peers.zip(process) {
                session.join(Cluster::with_secret_from_env(&peers, process)?);
            }
            (session.start.once, session.start.is_script) = (once, true);
            let sql = file.map_or(Ok(execute.unwrap_or_default()), |file| script::read(&file))?;
            runtime.block_on(script::run(session, &sql, common.format))
        }
        Some(Command::State { job, savepoint }) => {
            let folder = common.state_dir.unwrap_or_else(|| crate::session::DEFAULT_STATE_DIR.into());
            match job.zip(savepoint) {
                Some((job, savepoint)) => state::copy_out(&folder, &job, &savepoint),
                None => runtime.block_on(output::print(state::list(&folder)?, common.format)).map(drop),
            }
        }
    }
}

#[cfg(feature = "web")]
fn serve_page(session: &Session, address: &str) -> Result<crate::web::Server> {
    let server = crate::web::Server::with_warnings(session, address, log::recent_warnings)?;
    tracing::info!("the job page is at http://{}/", server.address());
    if !server.is_private() {
        tracing::warn!("the job page has no login: whoever reaches its port can read the jobs' plans and errors");
    }
    Ok(server)
}

/// Takes over some signals from now on. The future is ready when one of them comes.
fn on_signal(kinds: &[SignalKind]) -> Result<impl Future<Output = ()> + Send + use<>> {
    let streams = kinds.iter().map(|&kind| signal(kind)).collect::<Result<Vec<_>, _>>();
    let streams = streams.map_err(|cause| error!(External, "cannot listen for signals: {cause}"))?;
    let waits = streams.into_iter().map(|mut stream| Box::pin(async move { stream.recv().await }));
    Ok(futures::FutureExt::map(futures::future::select_all(waits), drop))
}
