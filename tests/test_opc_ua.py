"""The OPC UA example, against a real server on loopback whose tank follows the wall clock."""

import asyncio
import contextlib
import math
import socket
import time

import numpy as np
import opc_ua
import pandas as pd
import pytest
from asyncua import Server, ua

STEP, LAG = 0.2, 2.0  # seconds


class Tank:
    def __init__(self):
        self.level, self.valve, self.time, self.rng = 20.0, 20.0, time.monotonic(), np.random.default_rng(0)

    def read_after(self, seconds):
        self.level += (self.valve - self.level) * (1 - math.exp(-seconds / LAG))
        return self.level + 0.2 * self.rng.normal()


def logged():
    tank, rows = Tank(), []
    for step, valve in enumerate(tank.rng.uniform(0, 100, 40).repeat(5)):
        rows.append({"time": STEP * step, "level": tank.read_after(STEP), "target": 50.0, "valve": valve})
        tank.valve = valve
    return pd.DataFrame(rows)


async def until_settled(url, tank, target, run):
    """A server that lives until the controller has brought the tank to that target."""
    server = Server()
    await server.init()
    server.set_endpoint(url)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    await server.register_namespace("tank")
    values = {"level": tank.level, "target": target, "valve": tank.valve}
    nodes = {
        name: await server.nodes.objects.add_variable(ua.NodeId.from_string(node), name, values[name])
        for name, node in opc_ua.NODES.items()
    }
    await nodes["valve"].set_writable()
    async with server:
        while not (len(last := run.log["level"][-5:]) == 5 and (last - target).abs().max() < 2):
            seconds, tank.time = (now := time.monotonic()) - tank.time, now
            await nodes["level"].write_value(tank.read_after(seconds))
            tank.valve = await nodes["valve"].read_value()
            await asyncio.sleep(0.01)


@pytest.mark.slow
def test_the_loop_is_controlled_across_a_restart_of_the_server(capsys):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        url = f"opc.tcp://127.0.0.1:{free.getsockname()[1]}"
    run, tank = opc_ua.commissioned(logged(), STEP).start(), Tank()

    async def both_lives():
        client = asyncio.create_task(opc_ua.serve(url, run, STEP))
        await until_settled(url, tank, 60.0, run)
        await asyncio.sleep(3 * STEP)
        await until_settled(url, tank, 40.0, run)
        client.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await client

    asyncio.run(asyncio.wait_for(both_lives(), 120))
    log = run.log
    assert tank.level == pytest.approx(40, abs=3) and "no link" in capsys.readouterr().err
    assert log.index[log["target"] == 40][0] - log.index[log["target"] == 60][-1] > 3 * STEP
