import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from closedts import errors


def test_a_blocking_wait_lets_other_threads_run(scene):
    at, started = scene.cluster.now(), threading.Event()

    def wait():
        started.set()
        return scene.follower.ranges[7].ready(at).wait(60)

    with ThreadPoolExecutor() as pool:
        newest = pool.submit(wait)
        started.wait()
        scene.run()
    assert newest.result() >= at


def test_a_wait_that_times_out_says_what_is_in_the_way(scene):
    ready = scene.follower.ranges[7].ready(scene.cluster.now())
    with pytest.raises(errors.NotClosed):
        ready.wait(0.01)
    with pytest.raises(errors.NotClosed):
        asyncio.run(ready.wait_async(0.01))
    scene.run()
    assert ready.wait(0) == scene.follower.ranges[7].closed


def test_ten_thousand_waits_share_one_event_loop(scene):
    async def main():
        at, follower = scene.cluster.now(), scene.follower.ranges[7]
        cancelled, *waits = (asyncio.ensure_future(follower.ready(at)) for _ in range(10_001))
        watch = aiter(scene.follower.node.watch([7]))
        assert await anext(watch) < at and not any(wait.done() for wait in waits)
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.to_thread(scene.run)
        assert min(await asyncio.gather(*waits)) >= at and await anext(watch) >= at

    asyncio.run(main())


def test_duties_end_once_the_keeper_has_shut_down(scene):
    async def main():
        with scene.leader.keeper:
            scene.write()
        async for duty in scene.leader.keeper.duties():
            if duty.command:
                scene.leader.apply(duty.command.encode(), None)

    lai = scene.leader.states[7].lai
    asyncio.run(main())
    assert scene.leader.states[7].lai > lai


@pytest.mark.parametrize(
    "wait", ["begun.set(); never.wait()", "asyncio.run(on_asyncio())", "begun.set(); next(watch)"]
)
def test_ctrl_c_ends_a_wait(wait):
    # The thread gets the interpreter, and so says that the wait has begun, only if the wait releases it.
    program = f"""
import asyncio, closedts, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster = closedts.Cluster(1)
never = cluster.node(1).open(closedts.RangeState(7), "regional").ready(1)
watch, begun = cluster.node(1).watch([7]), threading.Event()
sys.setswitchinterval(1000)
threading.Thread(target=lambda: (begun.wait(), print(flush=True))).start()
async def on_asyncio():
    asyncio.get_running_loop().call_soon(begun.set)
    await never
{wait}
"""
    child = subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    assert child.stdout.readline() == "\n"
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
