"""A controller on the wall clock, against an OPC UA server: python examples/opc_ua.py opc.tcp://HOST:4840 log.csv

It needs `pip install asyncua`. The PLC must have a watchdog of its own, as nothing is written while the link is down.
"""

import asyncio
import contextlib
import math
import sys
import time

import pandas as pd
from asyncua import Client, ua

from gp_control import Controller, Input, Output, Run

NODES = {"level": "ns=2;s=Level", "target": "ns=2;s=Target", "valve": "ns=2;s=Valve"}


def commissioned(log: pd.DataFrame, seconds: float) -> Controller:
    """The log has the columns of NODES, and `time` in seconds."""
    outputs, inputs = {"level": Output(track="target", limits=(None, 90))}, {"valve": Input(0, 100)}
    controller = Controller(step=seconds, outputs=outputs, inputs=inputs)
    controller.identify(log, time="time")
    return controller


async def exchange(client: Client, run: Run) -> None:
    """One step. A value of bad quality is missing, and the valve is taken to have been where the server says."""
    nodes = {name: client.get_node(node) for name, node in NODES.items()}
    values = zip(nodes, await client.read_attributes(nodes.values()), strict=True)
    reading = {name: each.Value.Value if each.StatusCode.is_good() else math.nan for name, each in values}
    applied = None if math.isnan(reading["valve"]) else {"valve": reading["valve"]}
    status = run.step(reading, time=time.monotonic(), applied=applied)
    await nodes["valve"].write_value(status.inputs["valve"], ua.VariantType.Double)
    if status.alarm:
        print(status.alarm, file=sys.stderr)


async def serve(url: str, run: Run, seconds: float) -> None:
    """Until it is cancelled. While the server is away steps are missed, and the run bridges them by their times."""
    start = time.monotonic()
    while True:
        with contextlib.suppress(OSError, ua.UaError):
            async with Client(url) as client:
                while True:
                    await asyncio.sleep(seconds - (time.monotonic() - start) % seconds)
                    await exchange(client, run)
        print(f"no link to {url}", file=sys.stderr)
        await asyncio.sleep(seconds)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], commissioned(pd.read_csv(sys.argv[2]), 1.0).start(), 1.0))
