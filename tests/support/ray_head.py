"""A Ray head on loopback, which prints its address and runs until its input closes.

It is what `ray start --head` starts, less the dashboard's process: with the dashboard and usage
statistics both off, that one still asks the cloud providers' metadata services where it is.
"""

import sys

from ray._private.node import Node
from ray._private.parameter import RayParams


class Head(Node):
    def start_api_server(self, **options):
        self._webui_url = ""


if __name__ == "__main__":
    settings = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=2,
        num_gpus=0,
        object_store_memory=80_000_000,
        include_dashboard=False,
        no_monitor=True,
        temp_dir=sys.argv[1],
    )
    head = Head(settings, head=True, shutdown_at_exit=True, spawn_reaper=True)
    print(head.gcs_address, flush=True)
    sys.stdin.read()
