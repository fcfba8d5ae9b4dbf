//! The Rust node of the mixed cluster, with a sidecar. `test_mixed.py` has the protocol.

use std::{
    env, io,
    time::{Duration, Instant},
};

use closedts_bindings::Failure;
use closedts_node::{
    Clock, Command, Duty, Keeper, Node, NodeId, RangeId, RangeState, Read, Settings, Timestamp,
};

fn main() {
    let (node, driver) = Node::new(NodeId(1), Clock::system(Duration::from_millis(500)));
    let _link = driver.connect(env::args().nth(1).unwrap()).unwrap();
    let (keeper, mut duties) = Keeper::new(&node);
    let mut state = RangeState::new(RangeId(7));
    let range = node.open(&state, &Settings::policy("regional")).unwrap();
    let mut answer = |verb: &str, argument: &str| -> Result<String, Failure> {
        let number = argument.parse().unwrap_or(0);
        Ok(match verb {
            "leader" => {
                keeper.set_leader(&range, Some(NodeId(number)));
                "0".into()
            }
            "write" => {
                let write = range.write(node.clock().now())?;
                let at = write.timestamp();
                keeper.propose(write, ())?;
                at.0.to_string()
            }
            "duty" => match duties.try_next() {
                Some(Duty::Propose(command, _)) => hex::encode(command.encode()),
                _ => String::new(),
            },
            "apply" => {
                let command = Command::decode(&hex::decode(argument).unwrap())?;
                _ = state.apply(&command); // Every replica rejects the same ones.
                range.applied(&state);
                [command.encode(), state.encode()].map(hex::encode).join(",")
            }
            "check" => range.check(&Read::at(Timestamp(number)))?.0.to_string(),
            _ => {
                let deadline = Instant::now() + Duration::from_secs(1);
                node.request_present(&[range.id()])
                    .ready_blocking(deadline)?
                    .timestamp()
                    .0
                    .to_string()
            }
        })
    };
    for line in io::stdin().lines().map(Result::unwrap) {
        let (verb, argument) = line.split_once(' ').unwrap();
        println!(
            "{}",
            answer(verb, argument)
                .unwrap_or_else(|failure| format!("error {}", failure.code as i32))
        );
    }
}
