"""Cores and memory under the limits of containers and schedulers."""

import os
from pathlib import Path

import psutil
import pytest

from rlcli import UsageError, machine

GB = 10**9
SLURM_V1, SLURM_V2 = "slurm/uid_7/job_9", "system.slice/slurmstepd.scope/job_9"
V1 = {"cpu.cfs_period_us": "100000\n", "cpu.cfs_quota_us": "-1\n"}


def within(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("own", "files", "cores", "memory"),
    [
        (None, {}, 64, None),
        ("0::/", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, 64, None),
        ("0::/", {"cpu.max": "200000 100000\n", "memory.max": f"{GB}\n"}, 2, GB),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1, None),
        (
            f"0::/{SLURM_V2}/step_0/user/task_0",
            within(SLURM_V2, {"memory.max": f"{GB}", "cpu.max": "250000 100000"})
            | within(f"{SLURM_V2}/step_0", {"memory.max": f"{2 * GB}", "cpu.max": "max 100000"})
            | within("system.slice/another", {"memory.max": "1", "cpu.max": "1 100000"}),
            3,
            GB,
        ),
        (
            f"5:cpuset:/\n4:cpu,cpuacct:/{SLURM_V1}/step_0\n3:memory:/{SLURM_V1}/step_0\n0::/",
            within(f"cpu/{SLURM_V1}/step_0", V1)
            | within(f"cpu/{SLURM_V1}", V1 | {"cpu.cfs_quota_us": "400000\n"})
            | within(f"memory/{SLURM_V1}", {"memory.limit_in_bytes": f"{GB}\n"})
            | {"memory/memory.limit_in_bytes": "9223372036854771712\n"},
            4,
            GB,
        ),
        (
            "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc",  # mounted as the root
            within("cpu", V1 | {"cpu.cfs_quota_us": "200000"})
            | {"memory/memory.limit_in_bytes": f"{GB}"},
            2,
            GB,
        ),
    ],
    ids=["no cgroups", "no limit", "v2", "a tenth", "slurm v2", "slurm v1", "docker v1"],
)
def test_cgroup_limits_count(own, files, cores, memory, monkeypatch, request):
    for name, text in (within("cgroups", files) | ({"own": own} if own else {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", Path("cgroups"))
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for cached in machine.memory, machine.cpu_quotas:
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)

    assert machine.cores() == cores
    assert machine.memory() == (memory or psutil.virtual_memory().total)
    with pytest.raises(UsageError, match="The buffer would take"):
        machine.require_memory(machine.memory() + 1, "The buffer", "Shrink it.")
