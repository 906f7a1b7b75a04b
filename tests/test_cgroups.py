"""Limits in trees of control groups, laid out as the kernel's documentation describes them."""

import math
from types import SimpleNamespace

import psutil
import pytest

from ranvier import cgroups, memory

GIB = 1 << 30
JOB = "system.slice/slurmstepd.scope/job_7"
TASK = f"{JOB}/step_0/user/task_0"


@pytest.fixture
def process(tmp_path):
    """Lay out a process's memberships, its mounts of (root, folder, type, options), and files."""

    def lay_out(memberships, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            place = str(tmp_path / folder).replace("\\", r"\134").replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {place} rw,nosuid shared:4 - {kind} cgroup {options}")
        for name, text in {"cgroup": memberships, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n", "utf-8")
        return tmp_path

    return lay_out


def test_version_2_gives_the_tightest_limit_of_any_ancestor(process):
    files = {
        f"{TASK}/cpu.max": "max 100000",
        f"{JOB}/step_0/cpu.max": "800000 100000",
        f"{JOB}/cpu.max": "125000 50000",
        f"{TASK}/memory.max": "max",
        f"{TASK}/memory.current": GIB,
        f"{JOB}/step_0/memory.max": 7 * GIB,
        f"{JOB}/step_0/memory.current": GIB,
        f"{JOB}/memory.max": 8 * GIB,
        f"{JOB}/memory.current": 7 * GIB,
        f"{JOB}/memory.stat": f"anon {4 * GIB}\ninactive_file {2 * GIB}\nactive_file {GIB}",
        f"{JOB}1/cpu.max": "1000 100000",
    }
    files = {f"all groups/{name}": text for name, text in files.items()}
    found = process(f"0::/{TASK}", [("/", "all groups", "cgroup2", "rw,nsdelegate")], files)
    assert (cgroups.cpu_limit(found), cgroups.memory_left(found)) == (3, 4 * GIB)


def test_version_1_has_a_tree_for_each_controller(process):
    mounts = [
        ("/", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "memory", "cgroup", "rw,memory"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    files = {
        "cpu/job/step/cpu.cfs_quota_us": -1,
        "cpu/job/step/cpu.cfs_period_us": 100000,
        "cpu/job/cpu.cfs_quota_us": 50000,
        "cpu/job/cpu.cfs_period_us": 100000,
        "memory/uid/job/step/memory.limit_in_bytes": 9223372036854771712,
        "memory/uid/job/step/memory.usage_in_bytes": GIB,
        "memory/uid/job/memory.limit_in_bytes": 4 * GIB,
        "memory/uid/job/memory.usage_in_bytes": 3 * GIB,
        "memory/uid/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
    }
    memberships = "5:memory:/uid/job/step\n4:cpu,cpuacct:/job/step\n3:cpuset:/other\n0::/"
    found = process(memberships, mounts, files)
    assert (cgroups.cpu_limit(found), cgroups.memory_left(found)) == (1, 2 * GIB)


@pytest.mark.parametrize(
    ("own", "root", "limit"),
    [("/", "/", 2), ("/docker/a", "/docker/a", 2), ("/other", "/docker/a", math.inf)],
)
def test_a_container_sees_a_subtree(process, own, root, limit):
    mounts = [(root, "groups", "cgroup2", "rw")]
    found = process(f"0::{own}", mounts, {"groups/cpu.max": "200000 100000"})
    assert cgroups.cpu_limit(found) == limit


def test_a_system_without_groups_has_no_limit(tmp_path):
    assert cgroups.cpu_limit(tmp_path) == cgroups.memory_left(tmp_path) == math.inf


def test_work_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    monkeypatch.setattr(cgroups, "memory_left", lambda: GIB)
    with pytest.raises(MemoryError, match="needs 2 GiB of memory, but 1 GiB is available"):
        memory.require_memory("it", 2 * GIB, "ask for less")
