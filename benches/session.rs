//! Runs a script in a `Session`, and counts the rows of its last query. `benches/run.py interfaces` times it.

use futures::executor::block_on_stream;
use weir::Session;

#[path = "../src/allocator.rs"]
mod allocator;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let script = std::env::args().nth(1).ok_or("run `benches/run.py interfaces`")?;
    let batches = block_on_stream(Session::new().query_blocking(&script, &[])?);
    println!("{}", batches.map(|batch| Ok(batch?.num_rows())).sum::<weir::Result<usize>>()?);
    Ok(())
}
