//! The simulator's long run: `sim [SEEDS [FIRST_SEED]]`.

use std::{env, num::ParseIntError};

fn main() -> Result<(), ParseIntError> {
    let argument =
        |position, default| env::args().nth(position).map_or(Ok(default), |text| text.parse());
    let (seeds, first): (u64, u64) = (argument(1, 100_000)?, argument(2, 0)?);
    for (event, count) in closedts_tests::sim::run_all(first..first + seeds) {
        println!("{count:>14}  {event}");
    }
    println!("{seeds} seeds from {first} are clean");
    Ok(())
}
