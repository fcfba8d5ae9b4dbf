"""One cluster of a Rust, a Go and a Python node, over real QUIC. This test is their log.

Each node answers a line with a line, which is `error CODE` if the call fails:

    leader NODE   0
    write -       its timestamp
    duty -        the keeper's next command in hex, or nothing
    apply HEX     the command and then the range's state, as this node encodes them
    check TIME    the newest timestamp that it can serve
    present -     the timestamp that it may read the present at
"""

import os
import random
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
from closedts import Command, Error, Keeper, Node, RangeState, errors


def python_member(node):
    keeper, state = Keeper(node), RangeState(7)
    replica = node.open(state, "regional")

    def answer(verb, argument):
        match verb:
            case "leader":
                return keeper.set_leader(replica, argument) or 0
            case "write":
                with replica.write(node.now()) as write:
                    keeper.propose(write, None)
                return write.timestamp
            case "duty":
                duty = keeper.try_next()
                return duty.command.encode().hex() if duty and duty.command else ""
            case "apply":
                command = Command.decode(bytes.fromhex(argument))
                with suppress(errors.Rejected):
                    state.apply(command)
                replica.applied(state)
                return f"{command.encode().hex()},{state.encode().hex()}"
            case "check":
                return replica.check(argument)
        return node.request_present([7]).ready().wait(1)

    def ask(verb, argument="-"):
        try:
            return str(answer(verb, argument))
        except Error as error:
            return f"error {error.code}"

    return ask


@pytest.fixture
def members(tmp_path_factory):
    folder, binary = tmp_path_factory.mktemp("mixed"), os.environ["CLOSEDTS_BIN"]
    subprocess.run([binary, "init", folder, "--nodes", "3"], check=True, capture_output=True)
    # On a loopback address of its own, the configs' ports are free.
    address = "127." + ".".join(str(random.randrange(1, 255)) for _ in range(3))
    for config in folder.glob("*.toml"):
        text = config.read_text().replace("127.0.0.1", address)
        config.write_text(text + '[policies.regional]\nlag = "200ms"\n')

    with ExitStack() as stack:

        def start(*command):
            child = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(child.kill)

            def ask(verb, argument="-"):
                print(verb, argument, file=child.stdin, flush=True)
                return child.stdout.readline().removesuffix("\n")

            return ask

        for id in 1, 3:
            start(binary, "run", "--config", folder / f"node-{id}.toml")
        node = stack.enter_context(Node(3, 0.5))
        node.connect(folder / "node-3.sock")
        yield [
            start(os.environ["RUST_MEMBER"], folder / "node-1.sock"),
            start(os.environ["GO_MEMBER"], folder / "node-2.toml"),
            python_member(node),
        ]


def test_each_language_leads_in_turn_and_all_agree_on_the_stored_bytes(members):
    def commit(replicas):
        for proposer in members:
            while entry := proposer("duty"):
                (stored,) = {replica("apply", entry) for replica in replicas}
                assert stored.startswith(entry + ",")
                yield entry, stored

    def eventually(member, *question):
        deadline = time.monotonic() + 60
        while (answer := member(*question)).startswith("error"):
            assert time.monotonic() < deadline, f"{question}: {answer}"
            list(commit(members))
        return int(answer)

    served = 0
    for id, leader in enumerate(members, 1):
        assert all(member("leader", id) == "0" for member in members)
        written = eventually(leader, "write")
        assert written > served

        # Until a replica has applied the write, no promise lets it serve that moment.
        log, behind = [], members[id % 3]
        while (
            leader("check", written).startswith("error")
            or behind("check", written) != f"error {errors.Behind.code}"
        ):
            assert behind("check", written).startswith("error")
            log += commit([member for member in members if member is not behind])
        assert log and all(behind("apply", entry) == stored for entry, stored in log)

        assert all(eventually(member, "check", written) >= written for member in members)
        served = max(eventually(member, "present") for member in members)
        assert served > written
