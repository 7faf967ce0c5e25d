//! Looks up each click's user in Redis, many at a time, and keeps a count for each country in Redis.
//!
//! `cargo run --example redis_enrichment -- redis://127.0.0.1:6379`, after `SET user:1 SE` and so on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, Client, Connection, Pipeline, RedisResult};
use tokio::sync::OnceCell;
use weir::datastream::{AsyncOptions, Environment, Fallible, RuntimeContext, SinkFunction};

/// Sets each count, so that writing one again after a restart does no harm.
#[derive(Clone)]
struct Counts {
    client: Client,
    /// A function must be `Clone`, and a connection is not. Each subtask opens its own.
    connection: Option<Arc<Mutex<Connection>>>,
    pipeline: Pipeline,
}

impl SinkFunction<(String, u64)> for Counts {
    fn open(&mut self, _runtime: &RuntimeContext) -> Fallible {
        self.connection = Some(Arc::new(Mutex::new(self.client.get_connection()?)));
        Ok(())
    }

    fn write(&mut self, (country, clicks): &(String, u64)) -> Fallible {
        self.pipeline.hset("clicks", country, clicks);
        Ok(())
    }

    fn flush(&mut self) -> Fallible {
        let mut connection = self.connection.as_ref().and_then(|open| open.lock().ok()).ok_or("no connection")?;
        Ok(std::mem::take(&mut self.pipeline).exec(&mut *connection)?)
    }
}

async fn country_of(user: i64, client: Client, shared: Arc<OnceCell<MultiplexedConnection>>) -> RedisResult<String> {
    let mut connection = shared.get_or_try_init(|| client.get_multiplexed_async_connection()).await?.clone();
    let country: Option<String> = connection.get(format!("user:{user}")).await?;
    Ok(country.unwrap_or_else(|| "unknown".into()))
}

fn main() -> Fallible {
    let client = Client::open(std::env::args().nth(1).ok_or("usage: redis_enrichment URL")?)?;
    let counts = Counts { client: client.clone(), connection: None, pipeline: Pipeline::new() };
    let requests = AsyncOptions::unordered(Duration::from_secs(5)).capacity(50).retries(3, Duration::from_millis(100));
    let connection = Arc::new(OnceCell::new());

    let env = Environment::new();
    env.sequence(0..1_000)
        .map(|click| click % 4)
        .map_async(requests, move |user| country_of(user, client.clone(), Arc::clone(&connection)))
        .map(|country| (country, 1))
        .key_by_ref(|(country, _)| country)
        .sum(|(_, clicks)| clicks)
        .sink(counts);
    env.execute("clicks by country")?;
    Ok(())
}
